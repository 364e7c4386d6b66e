"""Where a stream gets its batches: from a daemon through a `Prefetcher`, or from `InProcess`."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from feedline.client.plan import Range
from feedline.client.timer import Timer
from feedline.core.catalog import Catalog
from feedline.core.errors import FeedlineError
from feedline.core.spec import Spec
from feedline.protocol.messages import BadRow, CacheBytes, Opened

Batch = dict[str, Any]
IN_PROCESS = "in process"


class Summary(NamedTuple):
    """What is known of a batch before it is taken."""

    cache_hits: int
    bad: list[BadRow]
    bad_drawn: int
    samples: int


class BatchSource(Protocol):
    spec: Spec
    about: Opened
    cache: CacheBytes
    timer: Timer
    last_transport: str | None

    @property
    def is_usable(self) -> bool:
        """False once it is closed, or in a process that cannot use it."""

    def turn(self) -> contextlib.AbstractContextManager[bool]:
        """Threads take turns: `follow`, `change_rank`, `head` and `take` belong inside this."""

    def follow(self, ranges: Iterator[Range]) -> None:
        """Makes these the ranges to come."""

    def change_rank(self, spec: Spec) -> None:
        """`spec` differs only in its rank and world size. Call `follow` next."""

    def head(self) -> Summary:
        """Waits until the next batch is here."""

    def take(self, peek: bool = False) -> Batch:
        """The batch that `head` has waited for. With `peek`, a copy, and the batch stays."""

    def catalog(self) -> Catalog:
        """A copy of the whole source's."""

    def close(self) -> None: ...


def closed() -> FeedlineError:
    return FeedlineError("This stream is closed. Open a new one with load() or connect().")
