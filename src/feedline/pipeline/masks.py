"""Per-pixel labels. They follow a picture's geometry by nearest neighbour, so every value stays as it was stored.

Until `values`, a mask is uint8 like any image, so that the cache can hold it. The last axis has a pixel's bytes, and
its length identifies their type.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.core.ops import Draws, Image, ResizeAndCrop
from feedline.imaging.decoding import Decoder
from feedline.imaging.raster import FULL_RANGE, Use, described
from feedline.pipeline.rendering import Renderer

_TYPES: dict[int, type] = {1: np.uint8, 2: np.uint16, 3: np.uint8, 4: np.float32, 8: np.int64}
_INT32 = np.iinfo(np.int32)


def decode(data: bytes, decoder: Decoder) -> Image:
    raster = decoder.as_stored(data, Use.MASK)
    if raster.is_only_in_alpha:
        raise BadSample(
            "has its shape only in its alpha channel, which a mask drops. Save that channel as a grey image, or get "
            f"it as the last band with {FULL_RANGE}"
        )
    stored = raster.colours
    if stored.shape[2] != 1 and (stored.shape[2] != 3 or stored.dtype != np.uint8):
        raise BadSample(
            f"has {described(stored)}, and a mask has one band, or three of uint8. To get its values, pass {FULL_RANGE}"
        )
    if stored.dtype.kind == "f":
        kind = _TYPES[4]
    elif stored.dtype.kind == "u" and stored.itemsize <= 2:
        kind = _TYPES[stored.itemsize]
    elif _INT32.min <= stored.min() and stored.max() <= _INT32.max:
        kind = _TYPES[8]
    else:
        raise BadSample(f"has values from {stored.min():,} to {stored.max():,}, and a mask's must fit in int32")
    return np.ascontiguousarray(stored, kind).view(np.uint8)


class MaskRenderer(Renderer):
    def _padding_pixel(self, fill: object, depth: int, mask_fill: int) -> Image:
        return np.full(3 if depth == 3 else 1, mask_fill, _TYPES[depth]).view(np.uint8)

    def _shrunk(self, image: Image, size: Sequence[int]) -> Image:
        return self._resized_and_cropped(image, size, ResizeAndCrop(*size))

    def _resized_and_cropped(self, image: Image, size: Sequence[int], geometry: ResizeAndCrop) -> Image:
        """Each pixel takes the value under its centre, so the mask is not shifted against its picture."""
        rows, columns = (
            (2 * np.arange(start, start + length) + 1) * old // (2 * new)
            for length, new, start, old in zip(
                size, (geometry.height, geometry.width), (geometry.top, geometry.left), image.shape, strict=False
            )
        )
        return np.asarray(image.take(rows, 0).take(columns, 1))

    def _sized(self, window: Image) -> Image:
        return self._shrunk(window, self._size(window))

    def scaled(self, pixels: Image, size: Sequence[int]) -> Image:
        return self._shrunk(pixels, size)

    def values(self, window: Image, draws: Draws, fill: int) -> NDArray[Any]:
        """Returns a new array of height × width, with three channels if the mask was stored in colour."""
        mask = self._at_output_size(window, fill)
        array: NDArray[Any] = mask if mask.shape[2] == 3 else mask.view(_TYPES[mask.shape[2]])[:, :, 0]
        if array.dtype == np.int64:  # That type only gives int32 a length of its own.
            array = array.astype(np.int32)
        for op, own in self._others:
            array = op.apply_to_mask(array, draws[own], fill)
        return array.astype(np.int32) if array.dtype == np.uint16 else array  # torch can do little with uint16.
