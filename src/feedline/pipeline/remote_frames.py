"""Which of a task's frames have to be fetched, and in which order."""

import dataclasses
import functools
import weakref
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from feedline.core.diagnosis import READ
from feedline.core.files import Locator, located
from feedline.core.ops import Image
from feedline.pipeline.compiled import Pipeline
from feedline.pipeline.interfaces import FrameCache
from feedline.pipeline.stopwatch import Stopwatch
from feedline.protocol.messages import Assign
from feedline.storage import waiting
from feedline.storage.fetching import Archives
from feedline.storage.lookahead import FileUse, Lookahead


@dataclasses.dataclass
class _Stream:
    archives: Archives = dataclasses.field(default_factory=dict)
    tasks: weakref.WeakValueDictionary[int, Lookahead] = dataclasses.field(default_factory=weakref.WeakValueDictionary)


_streams: weakref.WeakKeyDictionary[Pipeline, _Stream] = weakref.WeakKeyDictionary()


class RemoteFrames:
    def __init__(
        self,
        assign: Assign,
        pipeline: Pipeline,
        caches: Sequence[FrameCache | None],
        numbers: NDArray[np.int64],
        streams: list[int],
    ) -> None:
        """`numbers` has the frames' numbers, and `streams` has the stream number to pass to each source's cache."""
        self._numbers, self._streams, self._caches = numbers.tolist(), streams, caches
        stream = _streams.setdefault(pipeline, _Stream())
        # A task that comes again without its bad samples keeps the good ones.
        first_try = stream.tasks.get(assign.task)
        done = first_try.used if first_try else set()
        with waiting.limited_to(pipeline.spec.timeout):
            self._lookahead = stream.tasks[assign.task] = Lookahead(self._file_uses(assign, done), stream.archives)
        self._lookahead.used |= done

    def _file_uses(self, assign: Assign, done: set[Hashable]) -> Iterator[FileUse]:
        files = functools.cache(lambda source: located(assign.files[source]))
        for at in _in_order_of_use(assign):
            number = self._numbers[at]
            for source, stream in enumerate(self._streams):
                cache, file = self._caches[source], functools.partial(lambda s, a: files(s)[a], source, at)
                is_ready, stamp = cache.entry_status(number, stream, file) if cache else (False, None)
                if not is_ready and (source, number) not in done:
                    yield FileUse((source, number), file(), stamp)

    def cached(self, cache: FrameCache, source: int, at: int, file: Locator, watch: Stopwatch) -> Image | None:
        key = source, self._numbers[at]

        def stamp_of(_: bytes) -> int | None:
            stamp = self._lookahead.stamp(key, file)
            watch.lap(READ)
            return stamp

        image = cache.get(self._numbers[at], self._streams[source], file, stamp_of)
        if image is not None:
            self._lookahead.mark_used(key)
        return image

    def read(self, source: int, at: int, file: Locator) -> tuple[bytes, int | None]:
        data, stamp = self._lookahead.read((source, self._numbers[at]), file)
        # A store sends only a member's own bytes, while `reading.read` adds the header of a local one.
        return file.archive.header + data if file.archive and file.is_remote else data, stamp


def _in_order_of_use(assign: Assign) -> list[int]:
    """Returns indices into the task's frames, in order of use. Stacks overlap, so an index may repeat."""
    count = len(assign.rows) // 8
    if not assign.places:
        return list(range(count))
    stacks = np.frombuffer(assign.places, np.int64).reshape(count, -1).tolist()
    return [at for stack in stacks for at in dict.fromkeys(stack) if at >= 0]
