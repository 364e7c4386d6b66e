"""A worker's view of a ring: shared memory that keeps the latest frames, for `shuffle_window` to mix.

Nothing is locked. A reader copies a record and then verifies it, so one that is being overwritten is just a miss.
"""

import os
import struct
import threading
from collections.abc import Callable

import numpy as np
from xxhash import xxh3_64_intdigest as hashed

from feedline.core.errors import NoRoom, shown_bytes
from feedline.core.ops import Image
from feedline.system import machine, shm

_HEADER, _KEY = struct.Struct("<QIII44x"), struct.Struct("<3q")
_WAYS = 8
_WINDOWS, _SPARE_FRAMES = 2.25, 512
"""The next window's groups are all decoded while the last batches of this one are still being made, and some groups
reach over a window's ends.
"""


class _Mapped:
    """The index has buckets of entries, each a key's hash and its record's position. Its last word is the position of
    the next record. Positions only rise, and wrap around in the data.
    """

    def __init__(self, fds: list[int], joined: int) -> None:
        self.data = shm.Mapping(fds[:1], populate=False).array()
        words = shm.Mapping(fds[1:], populate=False).array().view(np.uint64)[: os.fstat(fds[1]).st_size // 8]
        self.buckets, self.head = words[:-1].reshape(-1, 2, _WAYS), words[-1:].data


Opener = Callable[[int, int, type[_Mapped]], _Mapped | None]
"""Maps the host's ring, which is made with these bytes of data and words of index if it is new."""


class Ring:
    """It is opened at the first frame, which shows how large frames are."""

    def __init__(self, window: int, frames: int, sharers: int, opener: Opener) -> None:
        """`frames` is how many the column has, and `sharers` how many rings the stream has."""
        self._capacity = min(int(_WINDOWS * window), 2 * frames) + min(4 * window, _SPARE_FRAMES)
        self._sharers, self._opener = sharers, opener
        self._mapped: _Mapped | None = None
        self._lock, self._has_tried = threading.Lock(), False

    def open(self, frame_bytes: int) -> None:
        with self._lock:
            if not self._has_tried:
                self._mapped, self._has_tried = self._map(_record_bytes(frame_bytes)), True

    def get(self, row: int, frame: int, stamp: int) -> Image | None:
        if (ring := self._mapped) is None:
            return None
        key = hashed(_KEY.pack(row, frame, stamp))
        keys, positions = ring.buckets[key % len(ring.buckets)].tolist()
        if key not in keys or ring.head[0] - (position := positions[keys.index(key)]) > len(ring.data):
            return None
        start = position % len(ring.data)
        checksum, height, width, channels = _HEADER.unpack_from(ring.data.data, start)
        pixels = ring.data[start + _HEADER.size :][: height * width * channels].copy()
        is_sound = pixels.size == height * width * channels and _checksum(key, height, width, pixels) == checksum
        return pixels.reshape(height, width, channels) if is_sound else None

    def put(self, row: int, frame: int, stamp: int, pixels: Image) -> None:
        length = _record_bytes(pixels.size)
        with self._lock:
            if (ring := self._mapped) is None or length > len(ring.data):
                return
            position = ring.head[0]
            position += -position % len(ring.data) if position % len(ring.data) + length > len(ring.data) else 0
            ring.head[0] = position + length
        key, start = hashed(_KEY.pack(row, frame, stamp)), position % len(ring.data)
        ring.data[start + _HEADER.size :][: pixels.size] = pixels.reshape(-1)
        _HEADER.pack_into(ring.data.data, start, _checksum(key, len(pixels), pixels.shape[1], pixels), *pixels.shape)
        bucket = ring.buckets[key % len(ring.buckets)]
        keys, positions = bucket.tolist()
        bucket[:, keys.index(key) if key in keys else positions.index(min(positions))] = key, position

    def _map(self, record_bytes: int) -> _Mapped | None:
        size = self._capacity * record_bytes
        if self._sharers * size > (memory := machine.usable_memory()) // 2:
            raise NoRoom(
                f"The frames that shuffle_window mixes take {shown_bytes(self._sharers * size)}, which is over half of "
                f"this host's {shown_bytes(memory)} of memory. Lower shuffle_window or size, or with a random crop, "
                "max_side."
            )
        return self._opener(size + -size % shm.HUGE_PAGE, 2 * _WAYS * self._capacity + 1, _Mapped)


def _record_bytes(frame_bytes: int) -> int:
    return (_HEADER.size + frame_bytes + 63) & -64


def _checksum(key: int, height: int, width: int, pixels: Image) -> int:
    return hashed(np.ascontiguousarray(pixels).data, key ^ height << 32 ^ width)
