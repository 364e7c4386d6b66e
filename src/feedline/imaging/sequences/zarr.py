"""A zarr array as a sequence, whose name is `zarr PATH/IN/THE/STORE`. The home is the store: a folder or a zip.

Chunks go straight to their codecs. zarr's own API takes a millisecond for each call, starts threads, and reads a
missing chunk as the fill value.
"""

import dataclasses
import functools
import itertools
import math
import os
import time
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.core.files import Home
from feedline.imaging.sequences import zarr_metadata
from feedline.imaging.sequences.arrays import ArrayFrames, check_not_lfs
from feedline.storage import reading
from feedline.storage.stores import Folder, Store, store_at

KIND = b"zarr "
_KEPT_ARRAYS, _KEPT_STAMPS = 32, 4096
_STAMP_SECONDS, _STAMP_SHARE = 2.0, 0.05
"""A folder's stamp is renewed after these seconds, unless that would take more than this share of the time."""


class Array:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        file = next((each for each in zarr_metadata.FILES if store.has(f"{name}/{each}")), None)
        if file is None:
            raise BadSample("does not exist")
        self._metadata = own = zarr_metadata.parsed(store.read(f"{name}/{file}"))
        self.shape, self.dtype, self.group = own.shape, own.dtype, own.chunks[0] if own.chunks else 1
        self._is_tiled = own.chunks[1:] != own.shape[1:]
        self._is_plain = not (own.codecs or self._is_tiled) and list(own.axes) == sorted(own.axes)

    def read(self, rows: list[int]) -> NDArray[Any]:
        groups = itertools.groupby(rows, lambda row: row // self.group)
        parts = [self._of_group(group, [row % self.group for row in own]) for group, own in groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=self.dtype)

    def _of_group(self, group: int, rows: list[int]) -> NDArray[Any]:
        if not self._is_tiled:
            return self._of_chunk((group, *[0] * len(self.shape[1:])), rows)
        sides = self._metadata.chunks[1:]
        grid = [-(-whole // side) for whole, side in zip(self.shape[1:], sides, strict=True)]
        values = np.empty((len(rows), *np.multiply(grid, sides)), self.dtype)
        for tile in np.ndindex(*grid):
            place = [slice(at * side, (at + 1) * side) for at, side in zip(tile, sides, strict=True)]
            values[:, *place] = self._of_chunk((group, *tile), rows)
        return values[:, *map(slice, self.shape[1:])]

    def _of_chunk(self, position: tuple[int, ...], rows: list[int]) -> NDArray[Any]:
        name = self._metadata.key_of(position)
        key = f"{self._name}/{name}"
        try:
            if self._is_plain and (values := self._uncompressed(key, rows)) is not None:
                return values
            chunk = self._decoded(self._store.read(key))
        except BadSample as error:
            raise BadSample(f"needs the chunk {name}, which {error}") from None
        return chunk[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] + 1 == len(rows) else chunk[rows]

    def _uncompressed(self, key: str, rows: list[int]) -> NDArray[Any] | None:
        """Reads just these rows, if the chunk is a file of the right size. A zip's checksum needs the whole chunk."""
        store, length = self._store, math.prod(self.shape[1:]) * self.dtype.itemsize
        if not (isinstance(store, Folder) and length and len(store.part_of(key, self.group * length - 1, 2)) == 1):
            return None
        data = store.part_of(key, rows[0] * length, (rows[-1] + 1 - rows[0]) * length)
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])[np.subtract(rows, rows[0])]

    def _decoded(self, data: Any) -> NDArray[Any]:
        own = self._metadata
        check_not_lfs(data)
        try:
            for codec in own.codecs:
                # Blosc trusts the length in its header, and would read beyond the end.
                if codec.codec_id.endswith("blosc") and max(16, int.from_bytes(data[12:16], "little")) > len(data):
                    raise BadSample("is cut short")
                data = codec.decode(data)
            if self.dtype.kind != "O":
                data = np.frombuffer(np.ascontiguousarray(data) if isinstance(data, np.ndarray) else data, self.dtype)
            stored: NDArray[Any] = data.reshape([own.chunks[axis] for axis in own.axes])
        except (BadSample, MemoryError):
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise BadSample(f"is cut short or damaged ({error})") from None
        return stored.transpose(np.argsort(own.axes))


def opened(home: Home, stamp: int | None) -> ArrayFrames:
    array = _array if stamp is not None else _array.__wrapped__
    return ArrayFrames(array(home.path, home.sequence.removeprefix(KIND), stamp), home.header)


@functools.lru_cache(_KEPT_ARRAYS)
def _array(path: bytes, name: bytes, stamp: int | None) -> Array:
    return Array(store_at(os.fsdecode(path)), os.fsdecode(name))


@dataclasses.dataclass
class _Stamp:
    value: int | None = None
    expires: float = -math.inf


@functools.lru_cache(_KEPT_STAMPS)
def _kept_stamp(folder: bytes) -> _Stamp:
    return _Stamp()


def stamp_of(home: Home) -> int | None:
    if not os.path.isdir(home.path):
        return reading.stamp_of(home.path)
    folder = os.path.join(home.path, home.sequence.removeprefix(KIND))
    kept, start = _kept_stamp(folder), time.monotonic()
    if start < kept.expires:
        return kept.value
    if kept.value is not None:
        kept.expires = math.inf  # Other threads use the old stamp meanwhile.
    try:
        kept.value = value = _stamp_of_files(folder)
    finally:
        seconds = (time.monotonic() - start) / _STAMP_SHARE
        kept.expires = start + (seconds if kept.value is None else max(seconds, _STAMP_SECONDS))
    return value


def _stamp_of_files(folder: bytes) -> int | None:
    total = 0
    for below, _, names in os.walk(folder):
        for name in names:
            if (stamp := reading.stamp_of(path := below + b"/" + name)) is None:
                return None
            total += xxhash.xxh3_64_intdigest(path[len(folder) :], stamp % 2**64)
    return total % 2**63 or None
