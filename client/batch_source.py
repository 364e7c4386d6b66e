"""Where a stream gets its batches: from a daemon through a `Prefetcher`, or from `InProcess`."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from feedline.client.plan import Range
from feedline.client.timer import Timer
from feedline.core.catalog import Catalog
from feedline.core.errors import FeedlineError
from feedline.core.spec import Spec
from feedline.protocol.messages import BadRow, CacheBytes, Opened

if TYPE_CHECKING:
    from feedline.client.device.sink import Sink

Batch = Any
"""A dict, unless it has the structure of a dataset object's samples."""
IN_PROCESS = "in process"


class Summary(NamedTuple):
    """What is known of a batch before it is taken."""

    cache_hits: int
    bad: list[BadRow]
    bad_drawn: int
    samples: int
    doubt: str
    """A sentence about a file that has decoded to a doubtful result, or else empty."""


class BatchSource(Protocol):
    spec: Spec
    about: Opened
    cache: CacheBytes
    timer: Timer
    last_transport: str | None
    sink: "Sink | None"
    """If it is set, `take` returns batches on its device."""

    @property
    def is_usable(self) -> bool:
        """False once the source is closed, or in a forked child."""

    def locked(self) -> contextlib.AbstractContextManager[bool]:
        """Returns the lock that must be held for `follow`, `change_rank`, `head` and `take`."""

    def follow(self, ranges: Iterator[Range]) -> None:
        """Sets the sequence of ranges that the next batches come from."""

    def change_rank(self, spec: Spec) -> None:
        """Switches to a spec that differs only in its rank and world size. Call `follow` next."""

    def head(self) -> Summary:
        """Waits until the next batch has arrived, and returns its summary."""

    def take(self, peek: bool = False) -> Batch:
        """Removes and returns the batch that `head` waited for. With `peek`, returns a copy and keeps the batch."""

    def catalog(self) -> Catalog:
        """Returns a copy of the whole dataset's catalog."""

    def close(self) -> None: ...


def closed() -> FeedlineError:
    return FeedlineError("This stream is closed. Open a new one with load() or connect().")
