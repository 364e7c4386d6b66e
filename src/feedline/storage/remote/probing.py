"""Reading the middle bytes of several objects concurrently, for a fingerprint."""

import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Sequence

from feedline.core import time_limits
from feedline.core.errors import BadSample, FeedlineError, Unavailable
from feedline.core.files import Locator
from feedline.storage import waiting
from feedline.storage.remote.access import Access

Middle = tuple[bytes, int]
"""Some bytes, and the size of the file that they are from."""
_MOST_SECONDS = 40


def middles(
    files: Sequence[Locator], span_of: Callable[[int], tuple[int, int]], errors: list[BaseException]
) -> list[Middle | None]:
    """Each file's middle, or None if it is empty or not read in time. `errors` gets all errors but `BadSample`."""

    async def middle(file: Locator) -> Middle | None:
        url = os.fsdecode(file.path)
        try:
            size = file.length if file.archive else (await access.about(url)).size
            if size > 0:
                start, length = span_of(size)
                return (await access.read(url, (file.offset + start, length))).data, size
        except Unavailable:
            raise
        except BadSample:
            pass
        except FeedlineError as error:
            refusals.append(error)
        return None

    refusals: list[FeedlineError] = []
    with contextlib.closing(Access()) as access, waiting.limited_to(time_limits.PROBED_STORAGE, is_strict=True):
        futures = [access.start(middle(file)) for file in files]
        # Stop at the first error: a store that is down fails requests a few at a time, which would take minutes.
        done = concurrent.futures.wait(futures, _MOST_SECONDS, concurrent.futures.FIRST_EXCEPTION).done
        errors += [*filter(None, (future.exception() for future in done)), *refusals]
        return [future.result() if future in done and not future.exception() else None for future in futures]
