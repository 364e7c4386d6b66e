"""What a pipeline needs from the process that runs it. A worker provides shared memory, a cache and a heartbeat."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Image
from feedline.protocol.messages import Activity


class Buffer(Protocol):
    """The memory that one batch is made in."""

    @property
    def bytes(self) -> NDArray[np.uint8]: ...


AnyBuffer = TypeVar("AnyBuffer", bound=Buffer)


class Buffers(Protocol[AnyBuffer]):
    def take(self, size: int) -> AnyBuffer:
        """Returns a buffer of at least this many bytes."""

    def give_back(self, buffer: AnyBuffer, /) -> None: ...


class Status(Protocol):
    """Where a thread publishes its current step, so that the supervisor can time it."""

    def enter(self, activity: Activity, time_limit: int) -> None: ...


class Unwatched:
    def enter(self, activity: Activity, time_limit: int) -> None:
        """Nobody times the trainer's own thread, which may well stop at a breakpoint."""


class FrameCache(Protocol):
    """The frames of one column, after the stages that are not random. `worker/cache/segment.py` has the contracts."""

    is_full: bool

    def entry_status(self, row: int, stream: int) -> tuple[bool, int | None]: ...

    def get(
        self, row: int, stream: int, path: bytes, stamp_of: Callable[[bytes], int | None] = ...
    ) -> Image | None: ...

    def get_all(self, rows: NDArray[np.int64], stream: int) -> tuple[Image, NDArray[np.int64]] | None: ...

    def put(self, row: int, stream: int, stamp: int, pixels: Image) -> None: ...
