"""An HDF5 or zarr array with a row for each step. Numbers and texts are loaded, and frames are only described."""

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.errors import BadSample, shown_bytes
from feedline.core.files import Home
from feedline.formats import pixels
from feedline.formats.options import SourceOptions
from feedline.imaging.sequences import arrays
from feedline.imaging.sequences.arrays import Array

PICTURES, DEPTHS, TEXT = "8-bit pictures", "frames that are no 8-bit pictures", "text"
Read = Callable[[list[int]], NDArray[Any]]
_MOST_IN_A_VECTOR, _MOST_IN_A_MATRIX = 4096, 1024
_SHORTEST_SIDE, _WIDEST_ASPECT, _MOST_BANDS = 16, 8, 16
_SHORTEST_FILE = 64
_FILE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
_LARGE_GROUP_BYTES = 256 << 20


class Frames(NamedTuple):
    home: Home
    name: str
    group: int
    start: int = 0


class Steps(NamedTuple):
    length: int
    holds: str
    """Words for messages, which are equal for arrays that can form one column."""
    content: NDArray[Any] | Frames | None = None
    """None if Feedline does not serve what the array holds."""
    gaps: tuple[tuple[range, str], ...] = ()
    """The rows that could not be loaded, each with the reason."""

    def part(self, start: int, stop: int) -> "Steps":
        stop, content = max(start, min(stop, self.length)), self.content
        if isinstance(content, Frames):
            content = content._replace(start=content.start + start)
        elif content is not None:
            content = content[start:stop]
        gaps = tuple(
            (range(rows.start - start, rows.stop - start), reason)
            for rows, reason in self.gaps
            if rows.start < stop and start < rows.stop
        )
        return Steps(stop - start, self.holds, content, gaps)


class Kind(NamedTuple):
    holds: str
    header: bytes = b""
    """For frames, their `Home.header`."""
    is_served: bool = True


class Reader:
    """Tells what the arrays of one dataset hold. If that takes a look at the values, one episode decides for all."""

    def __init__(self, options: SourceOptions, file_header: bytes = arrays.FILE, shortest_picture: int = 1) -> None:
        self._options, self._file_header, self._shortest_picture = options, file_header, shortest_picture
        self._kinds: dict[tuple[str, tuple[int, ...], str], Kind] = {}

    def is_asked_for(self, key: str) -> bool:
        return self._options.type_of(key) is not None

    def steps(self, key: str, array: Array, home: Home, name: str, read: Read | None = None) -> Steps:
        """`name` is the array's within its dataset. `read` stands in for the array's own."""
        read, length = read or array.read, array.shape[0]
        if not (kind := self._kinds.get(signature := (key, array.shape[1:], array.dtype.str))):
            samples = _Samples(read, length)
            kind = self._kind(key, array, samples)
            if not samples.has_failed:
                self._kinds[signature] = kind
        if not kind.is_served:
            return Steps(length, kind.holds)
        if not kind.header:
            return _loaded(array, read, kind.holds)
        if (size := min(array.group, length) * math.prod(array.shape[1:]) * array.dtype.itemsize) > _LARGE_GROUP_BYTES:
            account.doubt(
                f"The frames of {key!r} are stored in chunks of {array.group:,}, so one frame can take reading "
                f"{shown_bytes(size)}. To load faster and in less memory, store them in chunks of a few frames."
            )
        return Steps(length, kind.holds, Frames(home._replace(header=kind.header), name, array.group))

    def _kind(self, key: str, array: Array, samples: "_Samples") -> Kind:
        shape, dtype, stated = array.shape[1:], array.dtype, self._options.type_of(key)
        is_depth = "depth" in key.rpartition("/")[2].lower() or "/depth" in key.lower()
        if stated != "number" and _holds_files(key, shape, dtype, samples):
            return Kind(DEPTHS, arrays.FILE) if is_depth else Kind(PICTURES, self._file_header)
        if not shape and (dtype.kind in "SU" or (dtype.kind == "O" and samples.are_all((str, bytes)))):
            return Kind(TEXT)
        if dtype.kind not in "buif" or dtype.itemsize > 8:
            return Kind(f"values of the type {dtype}", is_served=False)
        numbers = f"arrays of shape {shape}" if shape else "numbers"
        if stated == "number":
            return Kind(numbers)
        is_small = math.prod(shape) <= (_MOST_IN_A_MATRIX if shape[1:] else _MOST_IN_A_VECTOR)
        if len(shape) in (2, 3) and (stated in ("image", "mask") or self._are_frames(shape, dtype, is_small, is_depth)):
            if len(shape) == 3 and 3 in (shape[0], shape[2]) and not is_depth and _is_rgb(shape, dtype, samples):
                return Kind(PICTURES, arrays.RGB)
            with account.kept_in(account.Account()):
                layout = pixels.layout_of(key, (1, *shape, 1)[:4], dtype)
            if isinstance(layout, pixels.Layout):
                is_grey = layout.header.startswith(b"P5") and not is_depth
                return Kind(PICTURES if is_grey else DEPTHS, layout.header if layout.is_as_stored else arrays.RGB)
        return Kind(numbers, is_served=is_small or (dtype == np.uint8 and math.prod(shape) <= _MOST_IN_A_VECTOR))

    def _are_frames(self, shape: tuple[int, ...], dtype: np.dtype[Any], is_small: bool, is_depth: bool) -> bool:
        """Tells frames from keypoints, poses and point clouds."""
        bands, short, long = sorted((*shape, 1)[:3])
        if dtype == np.uint8 and short < self._shortest_picture:
            return False
        if len(shape) == 3 and (dtype == np.uint8 or is_depth) and pixels.has_the_usual_shape((1, *shape)):
            return True
        is_likely = dtype == np.uint8 or is_depth or not is_small
        return is_likely and bands <= _MOST_BANDS and short >= _SHORTEST_SIDE and long <= _WIDEST_ASPECT * short


class _Samples:
    """The first, middle and last rows of an array, as far as they can be read."""

    def __init__(self, read: Read, length: int) -> None:
        self._read, self._length = read, length
        self.has_failed = False

    def rows(self) -> list[Any]:
        found = []
        for row in sorted({0, self._length // 2, self._length - 1}) if self._length else ():
            with contextlib.suppress(BadSample):
                found.append(self._read([row]).copy()[0])  # A view would keep the whole chunk.
        self.has_failed = not found
        return found

    def are_all(self, classes: tuple[type, ...]) -> bool:
        return all(isinstance(row, classes) for row in self.rows())


def _holds_files(key: str, shape: tuple[int, ...], dtype: np.dtype[Any], samples: _Samples) -> bool:
    is_padded = dtype == np.uint8 and len(shape) == 1 and shape[0] >= _SHORTEST_FILE
    if not (is_padded or (not shape and dtype.kind in "SO")):
        return False
    if is_padded and re.search("(^|/)images/", key):
        return True
    rows = samples.rows()
    return any(isinstance(row, bytes | np.ndarray) and bytes(row[:4]).startswith(_FILE_STARTS) for row in rows)


def _is_rgb(shape: tuple[int, ...], dtype: np.dtype[Any], samples: _Samples) -> bool:
    if shape[2] in (1, 4) and shape[1] <= 4:  # Three rows of pixels, and not three channels.
        return False
    if dtype == np.uint8:
        return True
    rows = samples.rows()
    return all(arrays.as_levels(row) is not None for row in rows) and max((row.max() for row in rows), default=0) != 1


def _loaded(array: Array, read: Read, holds: str) -> Steps:
    length = array.shape[0]
    dtype = np.dtype(object) if holds == TEXT else array.dtype.newbyteorder("=")
    with contextlib.suppress(BadSample):
        if length:
            return Steps(length, holds, read(list(range(length))).astype(dtype, copy=False))
    values, gaps = np.zeros(array.shape, dtype), list[tuple[range, str]]()
    for start in range(0, length, array.group):
        rows = range(start, min(start + array.group, length))
        try:
            values[rows.start : rows.stop] = read(list(rows))
        except BadSample as error:
            gaps.append((rows, str(error)))
    return Steps(length, holds, values, tuple(gaps))
