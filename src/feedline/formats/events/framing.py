"""Reading a log's records. A torn tail, which an interrupted write leaves, is told apart from corruption."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from feedline.core.errors import DataError, shown, warn
from feedline.formats.events import schema
from feedline.storage.opening import opened

GZIP_START = b"\x1f\x8b\x08"
GZIP_BITS = 31
_CHUNK = 1 << 20
_MAX_TORN_BYTES = 1 << 30
_MAX_TRAILING_ZEROS = 9  # An intact log can end with this many zero bytes, as an empty gzip member does.


class NoLog(DataError):
    """Not even the first record can be read."""


class Record(NamedTuple):
    offset: int
    """The offset of `data` in the decompressed log."""
    data: bytes
    episode: Any


def is_gzip(file: BinaryIO) -> bool:
    """Tries to decompress the file's start, since a plain log's first length can look like gzip's magic number."""
    start = os.pread(file.fileno(), 4096, 0)
    if not start.startswith(GZIP_START):
        return 0 < len(start) < 3 and GZIP_START.startswith(start)
    with contextlib.suppress(zlib.error):
        zlib.decompressobj(GZIP_BITS).decompress(start, 64)
        return True
    return str(file.name).lower().endswith(".gz")


class Inflater:
    """Reads a gzip file's members as one stream, which simply ends where the file is truncated."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._inflater, self._input = file, zlib.decompressobj(GZIP_BITS), b""
        self._inflated, self._end = 0, _written_bytes(file)
        self.ends = {0: 0}
        """Maps the end of each complete member in the decompressed stream to its end in the file."""

    def read(self, most: int) -> bytes:
        """Returns up to `most` bytes, and none at the end. Raises `zlib.error` if the data is corrupt."""
        while True:
            self._input = self._input or self._file.read(max(0, min(_CHUNK >> 4, self._end - self._file.tell())))
            is_last = not self._input
            try:
                data = self._inflater.decompress(self._input, most)
            except zlib.error:
                if any(self._input) or self._file.tell() < self._end:
                    raise
                return b""
            self._input, self._inflated = self._inflater.unconsumed_tail, self._inflated + len(data)
            if self._inflater.eof:
                self._input, self._inflater = self._inflater.unused_data, zlib.decompressobj(GZIP_BITS)
                self.ends[self._inflated] = self._file.tell() - len(self._input)
            if data or is_last:
                return data


def _written_bytes(file: BinaryIO) -> int:
    """The file's size without the zeros that a power cut leaves at the end of a growing file."""
    size = end = os.fstat(file.fileno()).st_size
    while end and not (kept := len(os.pread(file.fileno(), min(end, 4096), start := max(0, end - 4096)).rstrip(b"\0"))):
        end = start
    written = start + kept if end else 0
    return written if size - written > _MAX_TRAILING_ZEROS else size


def _read_up_to(source: BinaryIO | Inflater, length: int) -> bytes:
    """Reads up to `length` bytes in chunks, so that a corrupt length cannot cause a huge allocation."""
    chunks = []
    while length and (chunk := source.read(min(length, 16 * _CHUNK))):
        chunks.append(chunk)
        length -= len(chunk)
    return b"".join(chunks)


def _could_start_record(read: Callable[[int, int], bytes], size: int, length: int) -> bool:
    """Whether these `size` bytes could begin a record of `length`. If the length is corrupt, other records follow."""
    at = 0
    while at < size:
        head = read(at, min(6, size - at))
        if head[0] != ord("\n"):  # Only our few closing fields can follow the events.
            return head[0] >= 0x80 and head[1:2] in b"\x06" and size - at < 16
        digits = next((place for place, byte in enumerate(head[1:], 1) if byte < 0x80), len(head))
        event = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[1 : digits + 1]))
        if event > length:
            return False
        at += 1 + digits + event
    return length <= max(_MAX_TORN_BYTES, 1000 * size)


class Scan:
    """One pass over a log. Afterwards `whole_bytes` is where a writer may append, and `is_torn` if bytes follow it."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, shown(name)
        file.seek(0)
        self.is_gzip = is_gzip(file)
        self._source = Inflater(file) if self.is_gzip else file
        self.episodes = self.whole_bytes = 0
        self.is_torn = False
        self._ends, self._size, self._written = {0}, os.fstat(file.fileno()).st_size, _written_bytes(file)

    def __iter__(self) -> Iterator[Record]:
        at = 0
        try:
            while (record := self._next(at)) is not None:
                self._ends.add(at := record.offset + len(record.data))
                self.episodes += 1
                yield record
        except zlib.error as error:
            raise self._damaged(at, f"its gzip data is broken ({error})") from None
        ends = self._source.ends if isinstance(self._source, Inflater) else {at: at}
        self.whole_bytes = ends[max(self._ends & ends.keys())]
        self.is_torn = self.whole_bytes < self._size

    def _next(self, at: int) -> Record | None:
        prefix = _read_up_to(self._source, 4 if self.is_gzip or at < self._size else 0)  # A writer may have added more.
        length = int.from_bytes(prefix, "little", signed=True)
        if len(prefix) < 4 or (
            not self.is_gzip and (at + 4 > self._written or (self._size - at <= _MAX_TRAILING_ZEROS and not length))
        ):
            return None
        if length <= 0:
            raise self._bad_length(at, length)
        if not self.is_gzip and at + 4 + length > self._size:
            fd, start = self._file.fileno(), at + 4
            if _could_start_record(
                lambda offset, count: os.pread(fd, count, start + offset), self._written - start, length
            ):
                return None
            raise self._bad_length(at, length)
        data = _read_up_to(self._source, length)
        if len(data) < length:
            if _could_start_record(lambda offset, count: data[offset : offset + count], len(data), length):
                return None
            raise self._bad_length(at, length)
        try:
            episode = schema.parsed(data)
        except ValueError as error:
            if not self.is_gzip and at + 4 + length > self._written:
                return None
            raise self._damaged(at, str(error)) from None
        if episode.version > schema.FORMAT_VERSION:
            raise DataError(
                f"{self._name} has format version {episode.version}, and this Feedline reads up to "
                f"{schema.FORMAT_VERSION}. Upgrade Feedline."
            )
        return Record(at + 4, data, episode)

    def _bad_length(self, at: int, length: int) -> DataError:
        return self._damaged(at, f"its length of {length:,} bytes is impossible")

    def _damaged(self, at: int, why: str) -> DataError:
        if not at:
            return NoLog(f"{self._name} is no event log, or its first record is damaged: {why}. Check the path.")
        return DataError(
            f"{self._name} is damaged at byte {at:,}, after {self.episodes:,} whole episodes: {why}. Restore it, or "
            f"keep its first {at:,} bytes{' once unzipped' * self.is_gzip}."
        )


def records(path: str) -> Iterator[Record]:
    """Yields every complete episode, and warns if the last one is incomplete."""
    with opened(path) as file:
        yield from (scan := Scan(file, path))
    if scan.is_torn:
        warn(
            f"{shown(path)} has a torn tail after {scan.episodes:,} whole episodes: its writer was cut off, or is "
            "still at work. The tail is left out."
        )
