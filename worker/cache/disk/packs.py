"""The files that hold a segment's pixels. Each has one writer, and its modification time says when it was last used."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path

from feedline.core.ops import Image
from feedline.worker.cache.disk.files import OpenFile
from feedline.worker.cache.disk.folder import PACK_SUFFIX

_MOST_OPEN = 256
_LARGEST_PACK, _LARGEST_RESERVATION = 1 << 30, 8 << 20
_SECONDS_BETWEEN_TOUCHES = 60.0
Grow = Callable[[Path, int, int, int], tuple[OpenFile, int] | None]
"""Takes a file's path and length, and the least and most bytes to add. Returns the file with its new length."""


class PackReader:
    def __init__(self, segment: Path, started: float) -> None:
        """`started` is when the stream began. Each pack that it reads is marked as used since then."""
        self._prefix, self._started = f"{segment}/", started
        self._open: dict[int, OpenFile] = {}

    def refresh(self) -> None:
        """Closes all packs, so that deleted ones free their space."""
        self._open = {}

    def opened(self, number: int) -> OpenFile:
        if file := self._open.get(number):
            return file
        file = self._newly_opened(number)
        os.posix_fadvise(file.fd, 0, 0, os.POSIX_FADV_RANDOM)
        if os.fstat(file.fd).st_mtime < max(self._started, time.time() - _SECONDS_BETWEEN_TOUCHES):
            with contextlib.suppress(OSError):
                os.utime(file.fd)
        if len(self._open) < _MOST_OPEN:
            self._open[number] = file
        return file

    def _newly_opened(self, number: int) -> OpenFile:
        return OpenFile(f"{self._prefix}{number:08x}{PACK_SUFFIX}", os.O_RDONLY)

    def start_reading(self, number: int, offset: int, length: int) -> None:
        """Has the disk fetch a record. The pack is not marked as used, since the record may be outdated."""
        with contextlib.suppress(OSError):
            file = self._open.get(number) or self._newly_opened(number)
            os.posix_fadvise(file.fd, offset, length, os.POSIX_FADV_WILLNEED)


class PackWriter:
    def __init__(self, segment: Path, size: int, grow: Grow) -> None:
        self._segment, self._grow = segment, grow
        self._pack_bytes = min(size // 16, _LARGEST_PACK)  # Space is freed by whole packs.
        self._lock = threading.Lock()
        self._file: OpenFile | None = None
        self._number = self._next = self._end = self._written = 0

    @property
    def _path(self) -> Path:
        return self._segment / f"{self._number:08x}{PACK_SUFFIX}"

    def refresh(self) -> None:
        """Closes the pack, so that it frees its space if it has been deleted. The next record opens it again."""
        self._file = None

    def append(self, pixels: Image) -> tuple[int, int] | None:
        """Returns the record's pack and offset, or None if there is no room."""
        with self._lock:
            if (file := self._with_room(pixels.size)) is None:
                return None
            number, offset = self._number, self._next
            self._next, self._written = offset + pixels.size, self._written + pixels.size
        return (number, offset) if os.pwrite(file.fd, pixels.data, offset) == pixels.size else None

    def _with_room(self, length: int) -> OpenFile | None:
        is_growing = self._next + length > self._end
        if (file := self._file) is None or is_growing:
            file = None
            with contextlib.suppress(FileNotFoundError):
                file = self._file = OpenFile(self._path)
        if file and not is_growing:
            return file
        if file is None or self._next >= self._pack_bytes:
            self._file, self._number, self._next, self._end = None, 1 + secrets.randbelow(2**32 - 1), 0, 0
        # It reserves whole records, and at most an eighth of what it has written, since the rest may stay unused.
        least = self._next + length - self._end
        more = min(self._written // 8, _LARGEST_RESERVATION, max(0, self._pack_bytes - self._end)) // length * length
        if not (grown := self._grow(self._path, self._end, least, least + more)):
            return None
        self._file, self._end = grown
        return grown[0]
