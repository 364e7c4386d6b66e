"""Arrays of images as files. A header before an image's raw pixels makes it a file that the workers decode."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.files import UNCHECKED, Files, Home
from feedline.core.texts import Texts
from feedline.imaging.codecs import raw

_CHANNELS = (1, 3, 4)
_MOST_LIKELY_BANDS = 16
_BYTES_AT_ONCE, _NAMES_AT_ONCE = 16 << 20, 1 << 14


class Layout(NamedTuple):
    """Each image of an array is a file that consists of `header` and `length` bytes of pixels."""

    header: bytes
    length: int
    is_as_stored: bool = True
    """False for 8-bit RGB with its channels first, which is transposed to make a PPM."""

    def converted(self, array: NDArray[Any]) -> Iterator[memoryview]:
        """Yields the bytes, a few images at a time."""
        step, ordered = 1 + _BYTES_AT_ONCE // self.length, array if self.is_as_stored else np.moveaxis(array, 1, -1)
        return (bytes_of(np.ascontiguousarray(ordered[at : at + step])) for at in range(0, len(array), step))

    def files(self, home: Home, offset: int, count: int) -> Files:
        """The images that lie end to end from this offset."""
        places = np.tile(np.array([0, offset, self.length, UNCHECKED], np.int64), (count, 1))
        places[:, 1] += np.arange(count) * self.length
        account.found(count)
        return Files((home._replace(header=self.header),), _names(count), places)


def bytes_of(contiguous: NDArray[Any]) -> memoryview:
    return contiguous.reshape(-1).view(np.uint8).data


def has_the_usual_shape(dimensions: tuple[int, ...]) -> bool:
    """Whether these are (N, H, W), or have 1, 3 or 4 channels. (H, W, 3) is more likely one image."""
    if 0 in dimensions[1:]:
        return False
    if len(dimensions) == 3:
        return dimensions[2] not in _CHANNELS
    return len(dimensions) == 4 and (dimensions[3] in _CHANNELS or dimensions[1] in _CHANNELS)


def layout_of(name: str, dimensions: tuple[int, ...], kind: np.dtype[Any]) -> Layout | str:
    """Returns the layout, or else the problem and its remedy, to continue a sentence that names the array."""
    if not (axis := _axis_of_bands(dimensions)) and not has_the_usual_shape(dimensions):
        return (
            f"has the shape {dimensions}, and images have (N, H, W), (N, H, W, C) or (N, C, H, W). With more than "
            f"{_MOST_LIKELY_BANDS} bands they must be square. Reshape it, and pass a single image as array[None]."
        )
    if not dimensions[0]:
        return "has no images. Check the filter that made it."
    if kind.kind not in "buif" or kind.itemsize > 8:
        return f"holds {kind}, and images hold integers or floats of up to 64 bits. Convert it with astype."
    if axis == 1:
        account.note(f"The images in {name} have their channels first.")
    bands, (height, width) = dimensions[axis] if axis else 1, dimensions[2:] if axis == 1 else dimensions[1:3]
    length = math.prod(dimensions[1:]) * kind.itemsize
    if kind == np.uint8 and bands in (1, 3):
        return Layout(b"P%d %d %d 255\n" % (5 if bands == 1 else 6, width, height), length, axis != 1 or bands == 1)
    return Layout(raw.header_of(kind, (height, width, bands), is_planar=axis == 1), length)


def _axis_of_bands(dimensions: tuple[int, ...]) -> int | None:
    """A usual number of channels shows the axis, and so do square images. Otherwise it is the shortest, if short."""
    if len(dimensions) != 4 or 0 in dimensions[1:]:
        return None
    _, first, middle, last = dimensions
    if has_the_usual_shape(dimensions):
        return 3 if last in _CHANNELS else 1
    if first != last and middle in (first, last):
        return 3 if middle == first else 1
    if first != last and min(first, last) <= min(middle, _MOST_LIKELY_BANDS):
        return 3 if last < first else 1
    return None


def _names(count: int) -> Texts:
    """The fingerprint and the splits depend on these names, so they must never change."""
    starts = range(0, count, _NAMES_AT_ONCE)
    return Texts.of([f"image {row}" for row in range(at, min(count, at + _NAMES_AT_ONCE))] for at in starts)
