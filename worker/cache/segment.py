"""A worker's view of one segment of the cache in memory."""

import os
import struct
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from feedline.core.files import FRAME, Locator
from feedline.pipeline.interfaces import FrameCache, StampOf
from feedline.storage import reading
from feedline.system import shm

if TYPE_CHECKING:
    from feedline.worker.cache.connection import Connection

Image = NDArray[np.uint8]
# A record starts with these words, padded so that its pixels start a cache line.
_HEADER = struct.Struct("5q24x")
_HEIGHT, _WIDTH, _CHANNELS, _STAMP, _CHECKED = range(-8, -3)
_LARGEST_REGION = 16 << 20


class Segment(FrameCache):
    """Each record holds the newest stream that has found its file unchanged, so each stream checks each file once.

    Other ranks' daemons have stream numbers of their own. So in a shared segment, a record holds the time of its last
    check, and a stream's number is the time at which its daemon joined.

    The record in a sequence's row is a second index, with a word for each of its frames.
    """

    def __init__(self, allocator: "Connection", key: str, fds: list[int], joined: int) -> None:
        """`joined` is a `time.monotonic_ns()`, or 0 if the segment is not shared."""
        self._allocator, self._key, self._stripes, self._joined = allocator, key, fds[:-1], joined
        self._stripe_bytes = os.fstat(fds[0]).st_size
        self._index = shm.Mapping(fds[-1:], populate=False).array().view(np.int64)
        """The offset of each row's pixels, in 8-byte words; 0 if the row is not cached."""
        self._bytes = shm.Mapping(self._stripes, populate=False).array()
        self._array = self._bytes.view(np.int64)
        self._words = self._bytes.data.cast("q")
        self._lock = threading.Lock()
        self._next = self._end = self._written = 0
        self._gets_huge_pages = True
        """Cleared at the first failure, since searching fragmented memory for huge pages takes time."""

    def start_batch(self) -> None:
        self.is_full = False

    def _needed_mark(self, stream: int) -> int:
        return stream and max(stream, self._joined)

    def _new_mark(self, stream: int) -> int:
        return time.monotonic_ns() if self._joined else stream

    def entry_status(self, row: int, stream: int, file: Callable[[], Locator]) -> tuple[bool, int | None]:
        words, at = self._words, self._index.item(row)
        return (words[at + _CHECKED] >= self._needed_mark(stream), words[at + _STAMP]) if at else (False, None)

    def get(self, row: int, stream: int, file: Locator, stamp_of: StampOf = reading.stamp_of) -> Image | None:
        words = self._words
        at = self._index.item(row)
        if not at:
            return None
        if words[at + _CHECKED] < self._needed_mark(stream):
            if stamp_of(file.path) != words[at + _STAMP]:
                self._index[row] = 0
                frames = self._array[at : at + words[at + _HEIGHT]].tolist() if file.length == FRAME else []
                self._allocator.tell("stale", self._key, sum(self._pixels(each).size for each in (at, *frames) if each))
                return None
            words[at + _CHECKED] = self._new_mark(stream)
        if file.length == FRAME:
            at = words[at + file.offset] if file.offset < words[at + _HEIGHT] else 0
        return self._pixels(at) if at else None

    def get_all(
        self, rows: NDArray[np.int64], stream: int, frames: NDArray[np.int64] | None = None
    ) -> tuple[Image, NDArray[np.int64]] | None:
        at = self._index[rows]
        if not at.all() or self._array[at + _CHECKED].min() < self._needed_mark(stream):
            return None
        if frames is not None and not (
            (frames < self._array[at + _HEIGHT]).all() and (at := self._array[at + frames]).all()
        ):
            return None
        sizes = self._array[at[:, None] + np.array([_HEIGHT, _WIDTH])]
        return None if (sizes != sizes[0]).any() else (self._pixels(int(at[0])), 8 * (at - at[0]))

    def _pixels(self, at: int) -> Image:
        height, width, channels = self._words[at + _HEIGHT : at + _STAMP]
        start = 8 * at
        return self._bytes[start : start + height * width * channels].reshape(height, width, channels)

    def put(self, row: int, stream: int, file: Locator, data: bytes, stamp: int, pixels: Image) -> None:
        if file.length != FRAME:
            self._add(self._index, row, stream, stamp, pixels)
        elif (at := self._index.item(row)) and self._words[at + _STAMP] == stamp:
            self._add(self._array[at : at + self._words[at + _HEIGHT]], file.offset, stream, stamp, pixels)

    def start_sequence(self, row: int, stream: int, stamp: int, frames: int) -> bool:
        if not self._has(self._index, row, stamp):
            self._add(self._index, row, stream, stamp, np.zeros((frames, 1, 8), np.uint8))
        return self._has(self._index, row, stamp)

    def _add(self, index: NDArray[np.int64], row: int, stream: int, stamp: int, pixels: Image) -> None:
        """The index is written last, so a worker that dies midway leaves only a gap."""
        length = _HEADER.size + pixels.size
        padded = (length + 63) & -64
        # Trainers with one seed ask for the same samples at the same time.
        start = None if self._has(index, row, stamp) else self._reserve(padded)
        if start is None:
            return
        stripe, offset = divmod(start, self._stripe_bytes)
        try:
            # Writing through the mapping would fault on each page, which is twice as slow.
            header = _HEADER.pack(*pixels.shape, stamp, self._new_mark(stream))
            written = os.pwritev(self._stripes[stripe], [header, pixels.data], offset)
        except OSError:
            written = 0
        if written == length and not self._has(index, row, stamp):
            index[row] = (start + _HEADER.size) // 8
            return
        with self._lock:
            if self._next == start + padded:
                self._next = start

    def _has(self, index: NDArray[np.int64], row: int, stamp: int) -> bool:
        at = index.item(row)
        return bool(at and self._words[at + _STAMP] == stamp)

    def _reserve(self, length: int) -> int | None:
        with self._lock:
            if self._next + length > self._end:
                records = min(self._written // 4, _LARGEST_REGION) // length
                start, end = self._allocator.grant(self._key, length, records)
                if start == end:
                    self.is_full = True
                    return None
                self._gets_huge_pages = self._gets_huge_pages and shm.make_huge(self._bytes[start:end])
                continues = start == self._end and start % self._stripe_bytes
                self._next, self._end = self._next if continues else start, end
            self._next += length
            self._written += length
            return self._next - length
