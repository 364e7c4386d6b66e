"""A segment's hash table, from a source file to the record of its pixels.

A file's name within its dataset chooses a bucket. Entries are never removed, so a search ends at the first bucket with
a free entry: it tries that bucket and the next, and then the same in each further level, which is a larger file.
"""

import os
import struct
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from feedline.system import locks
from feedline.worker.cache.disk.files import OpenFile
from feedline.worker.cache.disk.folder import BLOCK

_BUCKET = 1024
_ENTRY = struct.Struct("<QQQIIIIIQ")
_BY_PLACE, _BY_CONTENT = 0, 16
_LAST = (_BUCKET // _ENTRY.size - 1) * _ENTRY.size
_FREE = bytes(8)
_USUAL_ENTRIES_PER_BUCKET = 8
_MOST_LEVELS = 12
_LOCK_SECONDS = 0.5
_storing = threading.Lock()
"""A file lock keeps out only other processes, and two columns of one stream, such as cameras, can share an index."""


class Entry(NamedTuple):
    place: int
    """A hash of where the file was when it was last read."""
    stamp: int
    """The file's stamp at that time."""
    content: int
    """A hash of its name and its bytes."""
    pack: int
    """The number of the pack with the pixels; 0 if they have been lost."""
    offset: int
    height: int
    width: int
    channels: int
    checksum: int


def bytes_for(rows: int) -> int:
    """Returns the size of a level that has room for this many entries."""
    size = rows * _BUCKET // _USUAL_ENTRIES_PER_BUCKET + 1
    return size + -size % BLOCK


class Index:
    def __init__(self, segment: Path, add_level: Callable[[Path, int], bool]) -> None:
        """`add_level` makes a level of at least the given size unless it exists, and returns whether it does now."""
        self._segment, self._add_level = segment, add_level
        self._levels: list[tuple[OpenFile, int]] = []
        """Each level's file, and its number of buckets."""
        self._lock = threading.RLock()

    def refresh(self) -> None:
        """Lets go of the files if any has been deleted or cut short. They are opened again when they are needed."""
        with self._lock:
            for number, (file, buckets) in enumerate(self._levels):
                if not file.is_at(self._path(number), buckets * _BUCKET):
                    self._levels = []

    def _path(self, level: int) -> Path:
        return self._segment / f"index-{level}"

    def _level(self, number: int) -> tuple[OpenFile, int] | None:
        with self._lock:
            while (count := len(self._levels)) <= number:
                try:
                    file = OpenFile(self._path(count))
                except FileNotFoundError:
                    return None
                if (size := os.fstat(file.fd).st_size) < BLOCK:
                    return None
                self._levels = [*self._levels, (file, size // _BUCKET)]
            return self._levels[number]

    def _buckets(self, name: int) -> Iterator[tuple[OpenFile, int]]:
        """Yields the file and the offset of each bucket that the name's entry may be in."""
        for number in range(_MOST_LEVELS):
            if not (level := self._level(number)):
                return
            file, buckets = level
            yield file, name % buckets * _BUCKET
            yield file, (name + 1) % buckets * _BUCKET

    def at_place(self, name: int, place: int) -> Entry | None:
        if levels := self._levels:  # Nearly every search ends in its first bucket.
            file, buckets = levels[0]
            bucket = os.pread(file.fd, _BUCKET, name % buckets * _BUCKET)
            at = bucket.find(place.to_bytes(8, "little"))
            if at % _ENTRY.size == 0 and at + _ENTRY.size <= len(bucket):
                return tuple.__new__(Entry, _ENTRY.unpack_from(bucket, at))
            if bucket.startswith(_FREE, _LAST):
                return None
        return self._search(name, place, _BY_PLACE)

    def with_content(self, name: int, content: int) -> Entry | None:
        return self._search(name, content, _BY_CONTENT)

    def _search(self, name: int, value: int, field: int) -> Entry | None:
        for file, offset in self._buckets(name):
            bucket = _read(file, offset)
            if (at := _find(bucket, value, field)) is not None:
                return Entry._make(_ENTRY.unpack_from(bucket, at))
            if bucket.startswith(_FREE, _LAST):
                break
        return None

    def create(self) -> bool:
        """Makes the first level unless it exists, and returns whether it does now."""
        return bool(self._levels or self._level(0)) or self._add_level(self._path(0), BLOCK)

    def store(self, name: int, entry: Entry) -> bool:
        """Replaces the entry with the same place or else the same content, or adds one. Returns whether it had room."""
        with self._lock:
            if self._try_to_store(name, entry):
                return True
            if not 0 < (count := len(self._levels)) < _MOST_LEVELS:
                return False
            return self._add_level(self._path(count), 4 * self._levels[-1][1] * _BUCKET) and self._try_to_store(
                name, entry
            )

    def _try_to_store(self, name: int, entry: Entry) -> bool:
        for file, offset in self._buckets(name):
            with _storing, locks.byte_locked(file.fd, offset, _LOCK_SECONDS):
                bucket = _read(file, offset)
                for value, field in (entry.place, _BY_PLACE), (entry.content, _BY_CONTENT), (0, _BY_PLACE):
                    if (at := _find(bucket, value, field)) is not None:
                        os.pwrite(file.fd, _ENTRY.pack(*entry), offset + at)
                        return True
        return False


def _read(file: OpenFile, offset: int) -> bytes:
    return os.pread(file.fd, _BUCKET, offset).ljust(_BUCKET, b"\0")


def _find(bucket: bytes, value: int, field: int) -> int | None:
    """Returns the offset of the first entry that has this value at the offset `field`."""
    wanted = value.to_bytes(8, "little")
    at = bucket.find(wanted, field)
    while 0 <= at <= _LAST + field:
        if not (at - field) % _ENTRY.size:
            return at - field
        at = bucket.find(wanted, at + (field - at) % _ENTRY.size)
    return None
