"""Arrays of images as files. A PPM or PGM header before an image's raw pixels makes it a file that workers decode."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.files import UNCHECKED, Files, Home
from feedline.core.texts import Texts

_CHANNELS = (1, 3, 4)
_BYTES_AT_ONCE, _NAMES_AT_ONCE = 16 << 20, 1 << 14


class Shape(NamedTuple):
    """How an array holds its images."""

    height: int
    width: int
    channels: int
    """1 or 3. A fourth is dropped."""
    axis: int | None
    """The array's axis of channels."""

    @property
    def header(self) -> bytes:
        return b"P%d %d %d 255\n" % (6 if self.channels == 3 else 5, self.width, self.height)

    @property
    def length(self) -> int:
        return self.height * self.width * self.channels


def shape_of(dimensions: tuple[int, ...]) -> Shape | None:
    """Returns None unless these are (N, H, W), (N, H, W, C) or (N, C, H, W). (H, W, 3) is more likely one image."""
    if 0 in dimensions[1:]:
        return None
    if len(dimensions) == 3:
        return None if dimensions[2] in _CHANNELS else Shape(*dimensions[1:3], 1, None)
    for axis in (3, 1) if len(dimensions) == 4 else ():
        if dimensions[axis] in _CHANNELS:
            height, width = dimensions[1:3] if axis == 3 else dimensions[2:]
            return Shape(height, width, min(3, dimensions[axis]), axis)
    return None


def problem(dimensions: tuple[int, ...], kind: np.dtype[Any]) -> str | None:
    """Why an array cannot be read as images, and the remedy. It continues a sentence that names the array."""
    if shape_of(dimensions) is None:
        return (
            f"has the shape {dimensions}, and images have (N, H, W), or (N, H, W, C) or (N, C, H, W) with 1, 3 or 4 "
            "channels. Reshape it, and pass a single image as array[None]."
        )
    if not dimensions[0]:
        return "has no images. Check the filter that made it."
    if kind != np.uint8:
        scaled = "(array * 255).round()" if kind.kind in "fb" else "(array >> 8)" if kind.itemsize == 2 else "array"
        return (
            f"holds {kind}, and images are uint8 from 0 to 255. Convert it, for example with {scaled}.astype('uint8')."
        )
    return None


def is_as_stored(dimensions: tuple[int, ...], shape: Shape) -> bool:
    """Whether each image of a C-ordered array is already its file's pixels."""
    return math.prod(dimensions[1:]) == shape.length and (shape.axis != 1 or shape.channels == 1)


def report(name: str, dimensions: tuple[int, ...], shape: Shape) -> None:
    if shape.axis is not None and dimensions[shape.axis] == 4:
        account.doubt(
            f"The images in {name} have 4 channels, and the last is dropped as alpha. If that is right, pass just "
            "the first three."
        )
    elif shape.axis == 1:
        account.note(f"The images in {name} have their channels first.")


def converted(array: NDArray[Any], shape: Shape) -> Iterator[memoryview]:
    """Yields the pixels in the order of the images' files, a few images at a time."""
    step = 1 + _BYTES_AT_ONCE // shape.length
    for start in range(0, len(array), step):
        part = array[start : start + step]
        part = part if shape.axis is None else np.moveaxis(part, shape.axis, -1)[..., :3]
        yield np.ascontiguousarray(part, np.uint8).data


def names(count: int) -> Texts:
    """The fingerprint and the splits depend on these names, so they must never change."""
    starts = range(0, count, _NAMES_AT_ONCE)
    return Texts.of([f"image {row}" for row in range(at, min(count, at + _NAMES_AT_ONCE))] for at in starts)


def files(home: Home, offset: int, count: int, shape: Shape) -> Files:
    """The images that lie end to end from this offset."""
    places = np.tile(np.array([0, offset, shape.length, UNCHECKED], np.int64), (count, 1))
    places[:, 1] += np.arange(count) * shape.length
    account.found(count)
    return Files((home._replace(header=shape.header),), names(count), places)
