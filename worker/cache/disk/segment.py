"""A stream's use of the cache on disk, for one column."""

import contextlib
import json
import os
import struct
import threading
import time
from collections.abc import Callable, Sequence
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as hashed

from feedline.core import stored, urls
from feedline.core.errors import shown
from feedline.core.files import FRAME, Locator
from feedline.core.ops import Image
from feedline.pipeline.interfaces import FrameCache, SegmentKey, StampOf
from feedline.storage import reading
from feedline.worker.cache.disk import index
from feedline.worker.cache.disk.files import OpenFile
from feedline.worker.cache.disk.folder import ABOUT, BLOCK, CLAIM_SUFFIX, FORMAT_VERSION, Folder, Idle, claimed
from feedline.worker.cache.disk.index import Entry, Index
from feedline.worker.cache.disk.packs import PackReader, PackWriter

_CHECKED_FIELDS = struct.Struct("<QQQIIIII")
_UNSIGNED = 2**64 - 1
_SECONDS_BETWEEN_REFRESHES, _LONGEST_PAUSE = 2.0, 30.0
_LOOKUPS_THAT_SHOW_THE_PACKS_IN_USE = 10_000
_SMALLEST_USUAL_RECORD = 4096
_LARGEST_RECORD = 2**31 - BLOCK
"""What Linux reads or writes in one call."""
_SLOW_READ_SECONDS, _PAGE_CACHE_BYTES_PER_SECOND = 0.00002, 3e9


class DiskSegment(FrameCache):
    """Every failure of the disk is a miss. Files are opened by the threads that make samples, which are timed."""

    is_on_disk = True

    def __init__(
        self,
        cache_dir: str,
        size: int,
        key: SegmentKey,
        code: str,
        stamps: NDArray[np.int64] | None,
        report_usage: Callable[[int], object],
    ) -> None:
        """`code` is the version of the code. `stamps` has, for each row, the stamp that the host's workers have found
        for its file in this stream. Without it, a file is checked at each use.
        """
        self._folder, self._size, self._key, self._report_usage = Folder(cache_dir), size, key, report_usage
        self._stamps = None if stamps is None else stamps.view(np.uint64).data
        # Only the folder's own name counts, so that a copy of the dataset in another place shares the segment.
        self._seed = hashed(ascii((os.path.basename(key.root.rstrip(b"/")), key.stages, code)).encode())
        self._path, self._started = self._folder.path / f"{self._seed:016x}", time.time()
        self._index, self._reader = Index(self._path, self._add_level), PackReader(self._path, self._started)
        self._writer = PackWriter(self._path, size, self._grow)
        self._claim_path = self._path / f"{hashed(key.dataset.encode(errors='replace')):016x}{CLAIM_SUFFIX}"
        self._claim: OpenFile | None = None
        self._lock = threading.Lock()
        self._refreshed = self._full_until = float("-inf")
        self._needs_refresh, self._was_slow = True, False
        self._lookups = 0

    def start_batch(self) -> None:
        now = time.monotonic()
        self.is_full = self._claim is None or now < self._full_until
        self._needs_refresh |= now - self._refreshed > _SECONDS_BETWEEN_REFRESHES

    def close_files_if_idle(self) -> None:
        if time.monotonic() - self._refreshed > 2 * _SECONDS_BETWEEN_REFRESHES:
            self._reader.refresh()
            self._writer.refresh()

    def _refresh(self) -> None:
        """Notices deleted files, and makes the segment's folder if it is missing."""
        with self._lock:
            if not self._needs_refresh:
                return
            for part in (self._reader, self._writer, self._index):
                part.refresh()
            if self._claim and not self._claim.is_at(self._claim_path):
                self._claim = None
            if not self._claim and time.monotonic() >= self._full_until:
                self._try_to_write(self._join)
            self._refreshed = time.monotonic()
            self.start_batch()
            self._needs_refresh = False  # Only now, or another thread could still find the cache full.

    def _try_to_write(self, write: Callable[[], bool]) -> None:
        """`write` returns whether there was room. If not, storing is suspended for 100 times as long as it took, so
        that the workers of a full cache spend little time scanning the folder.
        """
        started = time.monotonic()
        try:
            if write():
                return
        except FileNotFoundError:  # The folder has been deleted, and is made again.
            self._needs_refresh = True
            return
        except TimeoutError:
            pass
        except OSError as error:
            self.obstacle = f"{shown(self._folder.path.parent)} cannot be written: {error.strerror}"
        now = time.monotonic()
        self.is_full, self._full_until = True, now + min(100 * (now - started), _LONGEST_PAUSE)

    def _join(self) -> bool:
        self._folder.create()
        with self._folder.locked(self._size) as usage:
            usage.trim()
            if (self._path / ABOUT).exists() or usage.take(2 * BLOCK):
                self._mark_as_used()
            self._report_usage(usage.used)
        return self._claim is not None

    def _mark_as_used(self) -> None:
        self._path.mkdir(0o700, exist_ok=True)
        about = OpenFile(self._path / ABOUT, os.O_RDWR | os.O_CREAT)
        described = {
            "source": urls.redacted(os.fsdecode(self._key.root.rstrip(b"/")))[:1000],
            "stages": self._key.description,
        }
        text = json.dumps(stored.stamped("cache", FORMAT_VERSION, described)).encode()
        os.ftruncate(about.fd, os.pwrite(about.fd, text, 0))
        self._claim = claimed(self._claim_path)

    def _idle(self) -> Idle | None:
        """Packs that a stream has still not read after many lookups hold changed files, or those of another dataset."""
        has_seen_enough = self._lookups > min(2 * self._key.rows, _LOOKUPS_THAT_SHOW_THE_PACKS_IN_USE)
        return Idle(self._claim_path, self._started - 0.05) if has_seen_enough else None

    def _grow(self, path: Path, length: int, least: int, most: int) -> tuple[OpenFile, int] | None:
        with self._folder.locked(self._size) as usage:
            taken = usage.take(least, most, self._idle())
            self._report_usage(usage.used)
            if not taken:
                return None
            file = OpenFile(path, os.O_RDWR | os.O_CREAT)
            os.ftruncate(file.fd, length + taken)
        return file, length + taken

    def _add_level(self, path: Path, least: int) -> bool:
        rows = min(self._key.rows, self._size // _SMALLEST_USUAL_RECORD) // self._key.buckets
        size = max(least, index.bytes_for(rows))
        with self._folder.locked(self._size) as usage:
            file = OpenFile(path, os.O_RDWR | os.O_CREAT)
            if os.fstat(file.fd).st_size < BLOCK:
                if not usage.take(size, idle=self._idle()):
                    return False
                os.ftruncate(file.fd, size + -size % BLOCK)
        return True

    def _keys(self, file: Locator) -> tuple[int, int]:
        """Returns hashes of the file's name within its dataset, and of where exactly it is."""
        if (archive := file.archive) is None:
            return hashed(file.name.removeprefix(self._key.root), self._seed), hashed(file.name)
        if file.length == FRAME:
            name = b"%s %d" % (file.name.removeprefix(self._key.root), file.offset)
            return hashed(name, self._seed), hashed(b"%s %s %s" % (archive.path, archive.header, name))
        name = b"%s %d %d" % ((archive.origin + b"/").removeprefix(self._key.root), file.offset, file.length)
        place = b"%s %d %d %s %s" % (archive.path, archive.edition, file.checksum, archive.header, name)
        return hashed(name, self._seed), hashed(place)

    def _entry(self, file: Locator) -> Entry | None:
        if self._needs_refresh:
            self._refresh()
        try:
            entry = self._index.at_place(*self._keys(file))
        except OSError:
            return None
        return entry if entry and entry.pack else None

    def _is_checked(self, row: int, stream: int, entry: Entry) -> bool:
        return not stream or (self._stamps is not None and self._stamps[row] == entry.stamp != 0)

    def _is_current(self, row: int, stream: int, file: Locator, entry: Entry, stamp_of: StampOf) -> bool:
        if self._is_checked(row, stream, entry):
            return True
        if file.archive and file.archive.header and file.length != FRAME and not file.is_remote:
            return False  # Arrays are often written through a mapping, which need not change their file's timestamps.
        if (stamp := stamp_of(file.path)) is None or stamp & _UNSIGNED != entry.stamp:
            return False
        self._note_checked(row, entry.stamp)
        return True

    def _note_checked(self, row: int, stamp: int) -> None:
        if self._stamps is not None:
            self._stamps[row] = stamp

    def entry_status(self, row: int, stream: int, file: Callable[[], Locator]) -> tuple[bool, int | None]:
        entry = self._entry(file())
        return (self._is_checked(row, stream, entry), entry.stamp) if entry else (False, None)

    def get(self, row: int, stream: int, file: Locator, stamp_of: StampOf = reading.stamp_of) -> Image | None:
        self._lookups += 1
        entry = self._entry(file)
        pixels = self._pixels(file, entry) if entry and self._is_current(row, stream, file, entry, stamp_of) else None
        self.last_hit_bytes = 0 if pixels is None else pixels.size
        return pixels

    def get_by_content(self, row: int, file: Locator, data: bytes, stamp: int) -> Image | None:
        name, place = self._keys(file)
        with contextlib.suppress(OSError):
            entry = self._index.with_content(name, hashed(data, name))
            if entry and entry.pack and (pixels := self._pixels(file, entry)) is not None:
                if (entry.place, entry.stamp) != (place, stamp & _UNSIGNED):
                    self._store(row, name, entry._replace(place=place, stamp=stamp & _UNSIGNED), pixels)
                self._note_checked(row, stamp & _UNSIGNED)
                return pixels
        return None

    def read_all(self, rows: list[int], stream: int, files: Sequence[Locator]) -> NDArray[np.uint8] | None:
        """Each step runs for all files before the next, which keeps its code in the processor's cache."""
        found = list(filter(None, map(self._entry, files)))
        if len(found) < len(files) or len(shapes := {(each.height, each.width, each.channels) for each in found}) > 1:
            return None
        if not all(map(self._is_current, rows, repeat(stream), files, found, repeat(reading.stamp_of))):
            return None
        self._lookups += len(rows)
        pixels = _allocated(len(rows), *shapes.pop())
        return pixels if pixels is not None and self._read_into(pixels, found) else None

    def read_ahead(self, files: Callable[[], Sequence[Locator]]) -> None:
        was_slow, self._was_slow = self._was_slow, False
        for entry in filter(None, map(self._entry, files())) if was_slow else ():
            length = min(entry.height * entry.width * entry.channels, _LARGEST_RECORD)
            self._reader.start_reading(entry.pack, entry.offset, length or 1)  # A length of 0 would mean all the rest.

    def _pixels(self, file: Locator, entry: Entry) -> Image | None:
        pixels = _allocated(entry.height, entry.width, entry.channels)
        if pixels is not None and self._read_into(pixels, [entry]):
            return pixels
        with contextlib.suppress(OSError):  # So that `put` does not take the record for a sound one.
            self._index.store(self._keys(file)[0], entry._replace(pack=0))
        return None

    def _read_into(self, pixels: NDArray[np.uint8], entries: Sequence[Entry]) -> bool:
        """Reads records of one size end to end, and returns whether all are sound."""
        memory, length = pixels.data.cast("B"), pixels.size // len(entries)
        opened, started = self._reader.opened, time.perf_counter()
        try:
            for start, entry in zip(range(0, pixels.size, length), entries, strict=True):
                record, pack = memory[start : start + length], opened(entry.pack)
                if os.preadv(pack.fd, (record,), entry.offset) < length or _checksum(entry, record) != entry.checksum:
                    return False
        except OSError:
            return False
        if (time.perf_counter() - started) / len(entries) > _SLOW_READ_SECONDS + length / _PAGE_CACHE_BYTES_PER_SECOND:
            self._was_slow = True
        return True

    def put(self, row: int, stream: int, file: Locator, data: bytes, stamp: int, pixels: Image) -> None:
        """The entry is written after the pixels, so a worker that dies midway leaves only a gap."""
        name, place = self._keys(file)
        content, present = hashed(data, name), self._entry(file)
        if (present and present.content == content) or self.is_full or pixels.size > _LARGEST_RECORD:
            return

        def write() -> bool:
            # The index comes first, or packs could take all the room.
            if written := self._index.create() and self._writer.append(pixels):
                entry = Entry(place, stamp & _UNSIGNED, content, *written, *pixels.shape, 0)  # type: ignore[call-arg]
                return self._store(row, name, entry, pixels)
            return False

        self._try_to_write(write)

    def _store(self, row: int, name: int, entry: Entry, pixels: Image) -> bool:
        self._note_checked(row, entry.stamp)
        return self._index.store(name, entry._replace(checksum=_checksum(entry, pixels.data)))


def _checksum(entry: Entry, pixels: memoryview) -> int:
    return hashed(pixels, hashed(_CHECKED_FIELDS.pack(*entry[:-1])))


def _allocated(*shape: int) -> NDArray[np.uint8] | None:
    """Returns None for a shape that only a damaged entry can have."""
    height, width, channels = shape[-3:]
    with contextlib.suppress(MemoryError):
        return np.empty(shape, np.uint8) if 0 < height * width * channels <= _LARGEST_RECORD else None
    return None
