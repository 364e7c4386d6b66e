"""A folder or a zip as a store: files that are read in place, by their relative paths.

A zip's list of members can take seconds to parse and hundreds of megabytes as Python objects. So it is parsed once,
into a table in the cache folder that every process maps.
"""

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from feedline.core.errors import BadSample, DataError
from feedline.core.files import MAX_FILE_BYTES, TOO_LARGE, Locator
from feedline.storage import reading, unpacking

_KIND = "members-1"
_HASH, _OFFSET, _LENGTH, _CHECKSUM, _METHOD = range(5)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DESCRIPTIONS = (".zarray", "zarr.json")


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    def has(self, key: str) -> bool:
        return os.path.lexists(os.path.join(self.path, key))

    def read(self, key: str) -> bytes:
        """Raises as `reading.read` does."""
        return reading.read(Locator(os.fsencode(os.path.join(self.path, key))))[0]

    def part_of(self, key: str, offset: int, length: int) -> bytes:
        return reading.part_of(os.fsencode(os.path.join(self.path, key)), offset, length)


class Zip:
    def __init__(self, path: str) -> None:
        self.path, self._file = path, os.fsencode(path)
        reading.part_of(self._file, 0, 0)  # A zip that is gone is a bad sample, and no fault of the cache folder.
        try:
            self._index = unpacking.once(path, _KIND, self._write_index)
        except unpacking.NoRoom:
            raise
        except DataError:
            raise BadSample("is cut short or damaged") from None
        self._table = np.asarray(np.load(os.path.join(self._index, "table.npy"), mmap_mode="r"))

    def _write_index(self, target: Path, tick: Callable[[], None]) -> None:
        with zipfile.ZipFile(self.path) as archive:
            members = {each.filename.replace("\\", "/").removeprefix("./"): each for each in archive.infolist()}
        tick()
        rows = (
            (_hash(name), each.header_offset, each.compress_size, each.CRC, each.compress_type)
            for name, each in members.items()
        )
        table = np.fromiter(rows, np.dtype((np.int64, 5)), len(members))
        methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        is_plain = all(each.compress_type in methods and not each.flag_bits & 1 for each in members.values())
        described = [name for name in members if name.rpartition("/")[2] in _DESCRIPTIONS]
        target.mkdir()
        np.save(target / "table.npy", np.ascontiguousarray(table[table[:, _HASH].argsort()].T))
        (target / "described.json").write_text(json.dumps(described if is_plain else []))

    def descriptions(self) -> list[str]:
        """The paths of zarr's metadata files. There are none if the members cannot be read in place."""
        return list(json.loads(Path(self._index, "described.json").read_bytes()))

    def _member(self, key: str) -> list[Any]:
        hashes, wanted = self._table[_HASH], _hash(key)
        at = int(hashes.searchsorted(wanted))
        return list(self._table[:, at].tolist()) if at < len(hashes) and hashes[at] == wanted else []

    def has(self, key: str) -> bool:
        return bool(self._member(key))

    def read(self, key: str) -> bytes:
        if not (member := self._member(key)):
            raise BadSample("does not exist")
        if member[_LENGTH] > MAX_FILE_BYTES:
            raise BadSample(TOO_LARGE)
        header = reading.part_of(self._file, max(0, member[_OFFSET]), _LOCAL_HEADER.size)
        try:
            signature, *lengths = _LOCAL_HEADER.unpack(header)
            data = reading.part_of(self._file, max(0, member[_OFFSET]) + len(header) + sum(lengths), member[_LENGTH])
            if member[_METHOD] == zipfile.ZIP_DEFLATED:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, MAX_FILE_BYTES)
            if signature == b"PK\x03\x04" and zlib.crc32(data) == member[_CHECKSUM]:
                return data
        except (struct.error, zlib.error):
            pass
        raise BadSample("is damaged: it does not have the checksum that the zip lists")


Store = Folder | Zip


def store_at(path: str) -> Store:
    return Folder(path) if os.path.isdir(path) else Zip(path)


def _hash(key: str) -> int:
    return xxhash.xxh3_64_intdigest(os.fsencode(key)) >> 1
