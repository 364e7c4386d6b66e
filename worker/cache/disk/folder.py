"""One user's part of a `cache_dir`: how much it takes, and what is evicted to make room."""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from feedline.system import locks
from feedline.worker.cache.disk.files import OpenFile

FORMAT_VERSION = 1
ABOUT, PACK_SUFFIX, CLAIM_SUFFIX = "about.json", ".pack", ".lock"
BLOCK = 4096
_USAGE = struct.Struct("<qd")
"""The bytes taken, and when they were last counted file by file. A CRC-32 follows."""
_SECONDS_BETWEEN_COUNTS = 30.0
_LOCK_SECONDS = 2.0
_LARGEST_RESERVE = 5 * 10**9


class DiskIsFull(OSError):
    def __init__(self) -> None:
        super().__init__(errno.ENOSPC, "its disk is nearly full")


class Idle(NamedTuple):
    """The packs of a segment in use that may be evicted: those that nobody has read or written since this time.

    That holds only while the segment has no other claim than this one, since other datasets use other packs.
    """

    claim: Path
    since: float


class _Pack(NamedTuple):
    last_used: float
    path: str
    size: int


class Folder:
    def __init__(self, cache_dir: str) -> None:
        self.path = Path(cache_dir, f"feedline-{FORMAT_VERSION}-uid-{os.getuid()}")

    def create(self) -> None:
        """Makes the folder unless it exists. Raises `OSError` unless it is then this user's alone."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        status = self.path.lstat()
        if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
            raise PermissionError(errno.EPERM, f"{self.path.name} in it is a link, or belongs to another user")
        if status.st_mode & 0o077:
            self.path.chmod(0o700)
        OpenFile(self.path / "usage", os.O_RDWR | os.O_CREAT)  # This fails now if the folder is read-only.

    def segments(self) -> list[Path]:
        return [Path(entry.path) for entry in _entries(self.path) if entry.is_dir(follow_symlinks=False)]

    def spare_disk(self) -> int:
        """Returns the bytes that can be written before only a twentieth of the disk, or 5 GB, is left free."""
        disk = shutil.disk_usage(self.path)
        return disk.free - min(disk.total // 20, _LARGEST_RESERVE)

    @contextlib.contextmanager
    def locked(self, size: int) -> Iterator["Usage"]:
        """Locks the folder against all other threads and processes. Its files grow only under this lock."""
        file = OpenFile(self.path / "usage", os.O_RDWR | os.O_CREAT)
        locks.acquire(lambda: fcntl.flock(file.fd, fcntl.LOCK_EX | fcntl.LOCK_NB), _LOCK_SECONDS)
        try:
            yield Usage(self, file, size)
        finally:
            fcntl.flock(file.fd, fcntl.LOCK_UN)


class Usage:
    """The space that a locked folder takes. Bytes are counted before a file grows, so a crash never hides any."""

    def __init__(self, folder: Folder, file: OpenFile, size: int) -> None:
        self._folder, self._file = folder, file
        self._limit = size - size // 500 - 2 * BLOCK  # The file system takes some more as files and folders grow.
        stored = os.pread(file.fd, _USAGE.size + 4, 0)
        is_sound = len(stored) > _USAGE.size and stored == _with_crc(stored[: _USAGE.size])
        self.used, self._counted = _USAGE.unpack_from(stored) if is_sound else (0, 0.0)
        if abs(time.time() - self._counted) > _SECONDS_BETWEEN_COUNTS:
            self.recount()

    def recount(self) -> None:
        self.used, self._counted = bytes_under(self._folder.path), time.time()
        self._store()

    def _store(self) -> None:
        os.pwrite(self._file.fd, _with_crc(_USAGE.pack(self.used, self._counted)), 0)

    def _room(self) -> int:
        return min(self._limit - self.used, self._folder.spare_disk())

    def take(self, least: int, most: int = 0, idle: Idle | None = None) -> int:
        """Reserves between `least` and `most` bytes, and returns how many, or 0 if the cache is at its size limit."""
        least += -least % BLOCK
        if (room := self._room()) < least:
            self.recount()
            self._evict(least - self._room(), idle)
            if (room := self._room()) < least:
                if self._limit - self.used >= least:
                    raise DiskIsFull
                return 0
        # Reservations shrink as the room runs out, so that little of it is left unused in any worker's pack.
        taken = max(least, min(most, room // 16) & -BLOCK)
        self.used += taken
        self._store()
        return taken

    def trim(self) -> None:
        """Evicts what a run with a larger size has left."""
        if self.used > self._limit:
            self.recount()
            self._evict(self.used - self._limit, None)

    def _evict(self, needed: int, idle: Idle | None) -> None:
        """Deletes the least recently used packs. Those in use stay, since under shuffling eviction only loses hits."""
        if needed <= 0:
            return
        unused = [segment for segment in self._folder.segments() if not is_in_use(segment)]
        packs = [pack for segment in unused for pack in _packs(segment)]
        if idle and not is_in_use(idle.claim.parent, besides=idle.claim.name):
            packs += [pack for pack in _packs(idle.claim.parent) if pack.last_used < idle.since]
        for _, path, size in sorted(packs):
            if needed > 0:
                Path(path).unlink(missing_ok=True)
                needed -= size
        for segment in unused:
            if not _packs(segment):
                shutil.rmtree(segment, ignore_errors=True)
        self.recount()


def claimed(claim: Path) -> OpenFile:
    """Marks a segment as in use by one dataset's streams while the result lives. The folder must be locked."""
    for outdated in [each for each in _claims(claim.parent) if not _is_locked(each)]:
        outdated.unlink(missing_ok=True)
    file = OpenFile(claim, os.O_RDWR | os.O_CREAT)
    locks.acquire(lambda: fcntl.flock(file.fd, fcntl.LOCK_SH | fcntl.LOCK_NB), _LOCK_SECONDS)
    return file


def is_in_use(segment: Path, besides: str = "") -> bool:
    return any(_is_locked(claim) for claim in _claims(segment) if claim.name != besides)


def _claims(segment: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(segment) if entry.name.endswith(CLAIM_SUFFIX)]


def _is_locked(claim: Path) -> bool:
    try:
        file = OpenFile(claim)
        fcntl.flock(file.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def bytes_under(folder: str | Path) -> int:
    """Returns what the folder takes on the disk. A sparse file counts at its full length."""
    total = 0
    with contextlib.suppress(FileNotFoundError):
        total = _bytes_of(os.stat(folder))
    for entry in _entries(folder):
        with contextlib.suppress(FileNotFoundError):
            is_folder = entry.is_dir(follow_symlinks=False)
            total += bytes_under(entry.path) if is_folder else _bytes_of(entry.stat(follow_symlinks=False))
    return total


def last_used(segment: Path) -> float:
    return max((pack.last_used for pack in _packs(segment)), default=0.0)


def _packs(segment: Path) -> list[_Pack]:
    found = []
    for entry in _entries(segment):
        with contextlib.suppress(FileNotFoundError):
            if entry.name.endswith(PACK_SUFFIX):
                found.append(_Pack((status := entry.stat()).st_mtime, entry.path, _bytes_of(status)))
    return found


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _bytes_of(status: os.stat_result) -> int:
    return max(status.st_size + -status.st_size % BLOCK, 512 * status.st_blocks)


def _with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)
