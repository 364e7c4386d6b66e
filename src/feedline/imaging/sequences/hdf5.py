"""An HDF5 dataset as a sequence, whose name is `hdf5 PATH/IN/THE/FILE`."""

import contextlib
import dataclasses
import errno
import functools
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample, DataError, FeedlineError, missing, shown
from feedline.core.files import Home
from feedline.imaging.sequences.arrays import ArrayFrames, check_not_lfs
from feedline.storage import reading

try:
    import h5py
except ImportError as error:
    raise missing("Reading HDF5", "feedline[robots]", error) from None

KIND = b"hdf5 "
_OPEN_FILES, _KEPT_LAYOUTS = 16, 4096
_METADATA_BYTES = 128 << 10
"""The limit of each open file's metadata cache, which HDF5 would let grow to 32 MB."""
_LIBRARY_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError)


class _DiskError(DataError):
    pass


@contextlib.contextmanager
def translating_errors(path: bytes, problem: str = "is cut short or damaged") -> Iterator[None]:
    """Raises `BadSample` for what is wrong with the file, and `DataError` for what is wrong with its disk."""
    try:
        yield
    except _LIBRARY_ERRORS as error:
        if isinstance(error, FeedlineError):
            raise
        cause = str(error.args[0] if isinstance(error, KeyError) else error).partition("(")[2].removesuffix(")")
        if "fread failed" in cause or "fopen failed" in cause:
            raise _DiskError(f"{shown(path)} could not be read. Check its permissions and its disk.") from None
        raise BadSample(f"{problem} ({cause or error})") from None


def file_at(path: bytes) -> Any:
    """Opens the file without locking it.

    Within a process, HDF5 shares one handle among all who open a file with the same driver, and refuses those whose
    flags differ. With a driver that is not the default, the user's own code can still read and write the file.
    """
    check_not_lfs(reading.part_of(path, 0, 64))
    with translating_errors(path, "is cut short or damaged, or is no HDF5 file"):
        file = h5py.File(path, "r", driver="stdio", locking=False)
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.min_size = config.initial_size = config.max_size = _METADATA_BYTES
    file.id.set_mdc_config(config)
    return file


@dataclasses.dataclass
class _Slot:
    stamp: int | None = None
    file: Any = None


@functools.lru_cache(_OPEN_FILES)
def _slot(path: bytes) -> _Slot:
    """A file that drops out of here closes as soon as no thread reads it."""
    return _Slot()


close_files = _slot.cache_clear
os.register_at_fork(before=close_files)


def _kept_file(path: bytes, stamp: int | None) -> Any:
    slot = _slot(path)
    if stamp is not None and slot.stamp == stamp and (file := slot.file) is not None:
        return file
    slot.file = None  # While the old handle is open, a new one would share its outdated metadata.
    slot.file = file = file_at(path)
    slot.stamp = stamp
    return file


class Array:
    """A dataset's layout. It holds no handle, so it costs little to keep, and it survives a fork."""

    def __init__(self, path: bytes, dataset: Any, stamp: int | None = None) -> None:
        self._path, self._stamp = path, stamp
        self.name: bytes = h5py.h5i.get_name(dataset)
        self.shape: tuple[int, ...] = dataset.shape or ()
        self.dtype: np.dtype[Any] = dataset.dtype
        settings = dataset.get_create_plist()
        layout = settings.get_layout()
        self._chunks: tuple[int, ...] = settings.get_chunk() if layout == h5py.h5d.CHUNKED else ()
        # The chunks of rows of variable length hold only pointers.
        self.group = self._chunks[0] if self._chunks and self.dtype.kind != "O" else 1
        for code, _, _, label in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise DataError(
                    f"{shown(path)}:{shown(self.name[1:])} is compressed with the HDF5 filter {code} {shown(label)}. "
                    "Install hdf5plugin, and set HDF5_PLUGIN_PATH to its PLUGIN_PATH."
                )
        self._is_virtual = layout == h5py.h5d.VIRTUAL
        if self._chunks:
            grid = [-(-side // chunk) for side, chunk in zip(self.shape, self._chunks, strict=True)]
            self._is_whole = dataset.get_num_chunks() >= math.prod(grid)
        else:
            self._is_whole = not self._is_virtual and dataset.get_storage_size() > 0

    def read(self, rows: list[int]) -> NDArray[Any]:
        failures = 0
        while True:
            try:
                file = _kept_file(self._path, self._stamp)
                with translating_errors(self._path):
                    dataset = h5py.h5d.open(file.id, self.name, self._access())
                return self.read_from(dataset, rows)
            except _DiskError:
                file = dataset = _slot(self._path).file = None  # On NFS, the handle may have gone stale.
            reading.wait_to_retry(self._path, OSError(errno.EIO, os.strerror(errno.EIO)), failures := failures + 1)

    def read_from(self, dataset: Any, rows: list[int]) -> NDArray[Any]:
        """Like `read`, for a caller that has the dataset open."""
        step = self._chunks[0] if self._chunks else 1
        first, last = rows[0] - rows[0] % step, min(rows[-1] - rows[-1] % step + step, self.shape[0]) - 1
        with translating_errors(self._path, f"has a damaged chunk in its rows {first:,} to {last:,}"):
            if not self._is_whole:
                self._check_written(dataset, rows)
            is_a_run = rows[-1] - rows[0] + 1 == len(rows)
            values = h5py.Dataset(dataset, readonly=True)[slice(rows[0], rows[-1] + 1) if is_a_run else rows]
        return np.asarray(values)

    def _access(self) -> Any:
        """Without a chunk cache, HDF5 reads just the rows that it needs, but a part of a row byte by byte."""
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        is_tiled = self._chunks and self._chunks[1:] != self.shape[1:]
        access.set_chunk_cache(1, math.prod(self._chunks) * self.dtype.itemsize if is_tiled else 0, 1.0)
        return access

    def _check_written(self, dataset: Any, rows: list[int]) -> None:
        if self._is_virtual:
            raise BadSample("is a virtual dataset, in which missing data cannot be told from zeros")
        if not self._chunks:
            raise BadSample("was never written")
        starts = sorted({row - row % self._chunks[0] for row in rows})
        tiles = [range(0, side, chunk) for side, chunk in zip(self.shape[1:], self._chunks[1:], strict=True)]
        for corner in itertools.product(starts, *tiles):
            if dataset.get_chunk_info_by_coord(corner).byte_offset is None:
                raise BadSample(f"lacks its chunk at {corner}, which was never written")


def opened(home: Home, stamp: int | None) -> ArrayFrames:
    array = _array if stamp is not None else _array.__wrapped__
    return ArrayFrames(array(home.path, home.sequence.removeprefix(KIND), stamp), home.header)


@functools.lru_cache(_KEPT_LAYOUTS)
def _array(path: bytes, name: bytes, stamp: int | None) -> Array:
    file = _kept_file(path, stamp)
    with translating_errors(path, "is missing or damaged"):
        return Array(path, h5py.h5d.open(file.id, name), stamp)
