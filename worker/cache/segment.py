"""A worker's side of the cache."""

import contextlib
import errno
import json
import os
import socket
import struct
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.storage import reading
from feedline.system import shm
from feedline.worker.cache.allocator import MOST_STRIPES

Image = NDArray[np.uint8]
# A record starts with these words, padded so that its pixels start a cache line.
_HEADER = struct.Struct("5q24x")
_HEIGHT, _WIDTH, _CHANNELS, _STAMP, _CHECKED = range(-8, -3)
_LARGEST_REGION = 16 << 20


class Segments:
    """A worker's connection to the allocator. A segment counts as in use for as long as anything refers to it."""

    def __init__(self, fd: int, worker_number: int) -> None:
        self._worker_number = worker_number
        self._allocator, self._lock = socket.socket(fileno=fd), threading.Lock()
        self._open: weakref.WeakValueDictionary[str, Segment] = weakref.WeakValueDictionary()

    def open(self, key: str, rows: int) -> "tuple[Segment | None, str]":
        """Returns the segment, or None if there is no room, shared memory or allocator, with any cause to warn of."""
        if segment := self._open.get(key):
            return segment, ""
        [sent, obstacle], fds = self._ask("open", key, rows) or ([0, ""], [])
        if not sent:
            return None, obstacle
        try:
            if len(fds) < sent:  # Linux drops the descriptors that exceed this process's limit.
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            segment = self._open[key] = Segment(self, key, fds)
        except OSError as error:
            self._close(key, fds)
            return None, shm.explained(error)
        weakref.finalize(segment, self._close, key, fds)
        return segment, ""

    def grant(self, key: str, record_bytes: int, records: int) -> tuple[int, int]:
        """Returns the start and end of a region for up to this many records. It may be empty."""
        (start, end), _ = self._ask("grant", key, self._worker_number, record_bytes, records) or ([0, 0], [])
        return start, end

    def _ask(self, *request: object) -> tuple[list[Any], list[int]] | None:
        """Returns the reply, or None if the supervisor has just died, which must not make a batch fail."""
        with self._lock, contextlib.suppress(ConnectionError):
            if self.tell(*request):
                reply, fds, _, _ = socket.recv_fds(self._allocator, 4096, MOST_STRIPES + 1)
                return json.loads(reply), fds
        return None

    def _close(self, key: str, fds: list[int]) -> None:
        for fd in fds:
            os.close(fd)
        self.tell("close", key)

    def tell(self, *news: object) -> bool:
        """Sends a message to the allocator, and returns whether that succeeded."""
        try:
            self._allocator.send(json.dumps(news).encode())
        except OSError:
            return False
        return True


class Segment:
    """The cached frames of one column. Streams are numbered in the order that they were opened, and each record holds
    the newest stream that has found its file unchanged. So each stream checks each file once.
    """

    def __init__(self, segments: Segments, key: str, fds: list[int]) -> None:
        self._segments, self._key, self._stripes = segments, key, fds[:-1]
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
        self.is_full = False
        """Set when the allocator refuses a region. Clear it to have `put` ask again."""

    def entry_status(self, row: int, stream: int) -> tuple[bool, int | None]:
        """Returns whether `get` would hit without checking the file, and the row's stamp, or None if not cached."""
        at = self._index.item(row)
        return (self._words[at + _CHECKED] >= stream, self._words[at + _STAMP]) if at else (False, None)

    def get(
        self, row: int, stream: int, path: bytes, stamp_of: Callable[[bytes], int | None] = reading.stamp_of
    ) -> Image | None:
        words = self._words
        at = self._index.item(row)
        if not at:
            return None
        if words[at + _CHECKED] < stream:
            if stamp_of(path) != words[at + _STAMP]:
                self._index[row] = 0
                self._segments.tell("stale", self._key, self._pixels(at).size)
                return None
            words[at + _CHECKED] = stream
        return self._pixels(at)

    def get_all(self, rows: NDArray[np.int64], stream: int) -> tuple[Image, NDArray[np.int64]] | None:
        """Returns the first row's pixels and each row's byte offset from them, if all are cached, checked and alike."""
        at = self._index[rows]
        if not at.all():
            return None
        headers = self._array[at[:, None] + np.array([_HEIGHT, _WIDTH, _CHECKED])]
        if headers[:, 2].min() < stream or (headers[:, :2] != headers[0, :2]).any():
            return None
        return self._pixels(int(at[0])), 8 * (at - at[0])

    def _pixels(self, at: int) -> Image:
        height, width, channels = self._words[at + _HEIGHT : at + _STAMP]
        start = 8 * at
        return self._bytes[start : start + height * width * channels].reshape(height, width, channels)

    def put(self, row: int, stream: int, stamp: int, pixels: Image) -> None:
        """Stores a row's pixels. The index is written last, so a worker that dies midway leaves only a gap."""
        length = _HEADER.size + pixels.size
        padded = (length + 63) & -64
        # Trainers with one seed ask for the same samples at the same time.
        start = None if self._has(row, stamp) else self._reserve(padded)
        if start is None:
            return
        stripe, offset = divmod(start, self._stripe_bytes)
        try:
            # Writing through the mapping would fault on each page, which is twice as slow.
            written = os.pwritev(
                self._stripes[stripe], [_HEADER.pack(*pixels.shape, stamp, stream), pixels.data], offset
            )
        except OSError:
            written = 0
        if written == length and not self._has(row, stamp):
            self._index[row] = (start + _HEADER.size) // 8
            return
        with self._lock:
            if self._next == start + padded:
                self._next = start

    def _has(self, row: int, stamp: int) -> bool:
        at = self._index.item(row)
        return bool(at and self._words[at + _STAMP] == stamp)

    def _reserve(self, length: int) -> int | None:
        with self._lock:
            if self._next + length > self._end:
                records = min(self._written // 4, _LARGEST_REGION) // length
                start, end = self._segments.grant(self._key, length, records)
                if start == end:
                    self.is_full = True
                    return None
                self._gets_huge_pages = self._gets_huge_pages and shm.make_huge(self._bytes[start:end])
                continues = start == self._end and start % self._stripe_bytes
                self._next, self._end = self._next if continues else start, end
            self._next += length
            self._written += length
            return self._next - length
