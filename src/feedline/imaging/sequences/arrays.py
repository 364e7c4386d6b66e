"""The rows of a chunked array as frames, for HDF5 and zarr alike.

`Home.header` says what a row holds. It is one of the words below, or else the header that makes the row a file.
"""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.core.files import LFS_POINTER
from feedline.core.ops import Image
from feedline.imaging.decoding import Decoder
from feedline.imaging.opencv import opencv
from feedline.imaging.sequences import Frame, beyond_the_end

RGB = b"RGB"
"""Whole numbers from 0 to 255 in any type, with three channels first or last."""
FILE = b"FILE"
"""An image file, perhaps padded with zeros."""
SWAPPED_FILE = b"SWAPPED FILE"
"""Such a file with red and blue swapped, as OpenCV's encoder makes it from RGB."""


class Array(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    group: int
    """How many rows are stored together."""

    def read(self, rows: list[int]) -> NDArray[Any]:
        """Returns these rising rows. Raises `BadSample` if a chunk of them is missing or damaged."""


class ArrayFrames:
    def __init__(self, array: Array, header: bytes) -> None:
        self._array, self._header = array, header

    def __len__(self) -> int:
        return self._array.shape[0]

    def group_of(self, frame: int) -> range:
        start = frame - frame % self._array.group
        return range(start, max(min(start + self._array.group, len(self)), frame + 1))

    def read(self, frames: list[int], decoder: Decoder) -> Iterator[tuple[int, Frame]]:
        inside = [frame for frame in frames if frame < len(self)]
        try:
            rows = self._array.read(inside) if inside else np.empty(0)
        except BadSample as error:
            yield from ((frame, error) for frame in inside)
        else:
            yield from ((frame, self._frame(row, decoder)) for frame, row in zip(inside, rows, strict=True))
        yield from ((frame, beyond_the_end(frame, len(self))) for frame in frames[len(inside) :])

    def _frame(self, row: Any, decoder: Decoder) -> Frame:
        if self._header == RGB:
            levels = as_levels(row if row.shape[-1] == 3 else np.moveaxis(row, 0, -1))
            if levels is None:
                return BadSample("has other values than whole numbers from 0 to 255, unlike its camera's other frames")
            return levels
        if self._header not in (FILE, SWAPPED_FILE):
            return self._header + bytes(row.tobytes())
        if not (file := file_in(row)):
            return BadSample("has only zeros where an image file should be")
        if self._header == FILE:
            return file
        decoder.applies_exif = True  # As OpenCV does.
        try:
            image = decoder.decode(file)
        except BadSample as error:
            return error
        return np.asarray(opencv().cvtColor(image, opencv().COLOR_BGR2RGB, dst=image))


def check_not_lfs(start: bytes) -> None:
    if start.startswith(LFS_POINTER):
        raise BadSample('is a Git LFS pointer, which "git lfs pull" replaces with the file itself')


def as_levels(values: NDArray[Any]) -> Image | None:
    """Returns contiguous, writable uint8, or None if that would change a value."""
    with np.errstate(invalid="ignore"):
        levels: Image = np.require(values, np.uint8, ["C", "W"])
    return levels if values.dtype == np.uint8 or np.array_equal(levels, values) else None


def file_in(row: Any) -> bytes:
    """Returns the row without its padding. Neither a JPEG nor a PNG ends in a zero."""
    values = np.frombuffer(row, np.uint8) if isinstance(row, bytes) else row
    filled = values.tobytes()
    return bytes(filled[: (values != 0).tobytes().rfind(1) + 1])
