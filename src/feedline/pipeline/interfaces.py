"""What a pipeline needs from the process that runs it. A worker provides shared memory, a cache and a heartbeat."""

import abc
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.core.files import Locator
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

    def begin(self, task: int, row: int, time_limit: int, activity: int = ...) -> None: ...

    def enter(self, activity: Activity, time_limit: int) -> None: ...


class Unwatched:
    """Nobody times the trainer's own thread, which may well stop at a breakpoint."""

    def begin(self, task: int, row: int, time_limit: int, activity: int = 0) -> None:
        pass

    def enter(self, activity: Activity, time_limit: int) -> None:
        pass


class SegmentKey(NamedTuple):
    """What a stream asks of the cache. In memory a frame is found by its row, and on disk by its path below `root`."""

    dataset: str
    """Equal for two columns only if they have the same file in each row."""
    rows: int
    root: bytes
    """The folder or URL that the files are in, with a slash at its end."""
    stages: str
    """Equal for two streams only if they cache the same pixels for a file."""
    description: str
    """The stages in words."""
    buckets: int = 1
    """How many segments on disk divide the rows among them."""

    def digest(self, *more: object) -> str:
        return hashlib.sha256(ascii((self.dataset, self.rows, self.stages, more)).encode()).hexdigest()


StampOf = Callable[[bytes], int | None]
"""Returns the stamp of the file at a path, as `reading.stamp_of` does."""


class FrameCache(abc.ABC):
    """The frames of one column, after the stages that are not random.

    `stream` is a number that rises with each stream. Each checks once that a cached frame's file is unchanged, except
    that 0 stands for files that cannot change unnoticed.
    """

    is_on_disk = False
    is_full = False
    """Whether `put` would store nothing."""
    last_hit_bytes = 0
    """The size of what the last `get` has read from a disk. If that has missed, `read_all` is not worth a try."""
    obstacle = ""
    """Why nothing more is stored, if the user should know."""

    @abc.abstractmethod
    def start_batch(self) -> None:
        """Call before each batch. Room may have come free, so it clears `is_full`."""

    @abc.abstractmethod
    def entry_status(self, row: int, stream: int, file: Callable[[], Locator]) -> tuple[bool, int | None]:
        """Returns whether `get` would hit without checking the file, and the row's stamp, or None if not cached."""

    @abc.abstractmethod
    def get(self, row: int, stream: int, file: Locator, stamp_of: StampOf = ...) -> Image | None: ...

    @abc.abstractmethod
    def put(self, row: int, stream: int, file: Locator, data: bytes, stamp: int, pixels: Image) -> None:
        """Stores the pixels that were made of `data`, the file's content."""

    def start_sequence(self, row: int, stream: int, stamp: int, frames: int) -> bool:
        """Call before storing frames of a sequence, which share its row. Returns whether there was room."""
        return True

    def close_files_if_idle(self) -> None:  # noqa: B027
        """Call every second. A stream that has paused closes its files, which may be deleted meanwhile."""

    def get_by_content(self, row: int, file: Locator, data: bytes, stamp: int) -> Image | None:
        """Finds the pixels of a file that has been touched, moved or copied since they were stored."""
        return None

    def get_all(
        self, rows: NDArray[np.int64], stream: int, frames: NDArray[np.int64] | None = None
    ) -> tuple[Image, NDArray[np.int64]] | None:
        """Returns the first row's pixels and each row's offset from them, if all are in memory, checked and alike.

        If the rows are sequences, `frames` has a frame of each.
        """
        return None

    def read_all(self, rows: list[int], stream: int, files: Sequence[Locator]) -> NDArray[np.uint8] | None:
        """Returns the rows' pixels in one array, if all are on the disk and alike. The files must be local."""
        return None

    def read_ahead(self, files: Callable[[], Sequence[Locator]]) -> None:  # noqa: B027
        """Has the disk start on a batch's records together, if reading them one by one has been slow."""


class FrameRing(Protocol):
    """The most recently decoded frames of one column's sequences, which `shuffle_window` will ask for soon."""

    def open(self, frame_bytes: int) -> None:
        """Call before `put`. The first call makes room for frames of about this size, or raises `NoRoom`."""

    def get(self, row: int, frame: int, stamp: int) -> Image | None: ...

    def put(self, row: int, frame: int, stamp: int, pixels: Image) -> None: ...
