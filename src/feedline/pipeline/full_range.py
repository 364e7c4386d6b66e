"""Images with `full_range`: float32, in the file's own units and bands. They follow the stream's geometry only.

Until `values`, such an image is uint8 like any other, so that the cache can hold it. The last axis has four bytes for
each band.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Draws, Image, ResizeAndCrop
from feedline.imaging import resizing
from feedline.imaging.decoding import Decoder
from feedline.imaging.raster import Use
from feedline.pipeline.rendering import Renderer


def decode(data: bytes, decoder: Decoder) -> Image:
    return as_bytes(decoder.as_stored(data, Use.VALUES).samples)


def as_bytes(samples: NDArray[Any]) -> Image:
    with np.errstate(over="ignore", invalid="ignore"):  # Some float64 maps mark missing data with the lowest number.
        return np.ascontiguousarray(samples, np.float32).view(np.uint8)


class FullRangeRenderer(Renderer):
    def _padding_pixel(self, fill: object, depth: int, mask_fill: int) -> Image:
        return np.zeros(depth, np.uint8)

    def _shrunk(self, image: Image, size: Sequence[int]) -> Image:
        return resizing.resized_bands(image.view(np.float32), size, "area").view(np.uint8)

    def _resized_and_cropped(self, image: Image, size: Sequence[int], geometry: ResizeAndCrop) -> Image:
        height, width, top, left = geometry
        whole = resizing.resized_bands(image.view(np.float32), (height, width), self.spec.interpolation)
        return whole.view(np.uint8)[top : top + size[0], left : left + size[1]]

    def _sized(self, window: Image) -> Image:
        size = self._size(window)
        return window if window.shape[:2] == size else self._resized_and_cropped(window, size, ResizeAndCrop(*size))

    def scaled(self, pixels: Image, size: Sequence[int]) -> Image:
        return self._shrunk(pixels, size)

    def cached_form(self, fitted: Image) -> Image:
        return np.ascontiguousarray(super().cached_form(fitted))

    def values(self, window: Image, draws: Draws) -> NDArray[np.float32]:
        """Returns height × width × bands. Unless the spec has a transform, it may be a view of `window`."""
        array = self._at_output_size(window).view(np.float32)
        if self._others or self.spec.transform is not None:
            array = array.copy()  # The user's code may write to it.
        for op, own in self._others:
            array = op.apply_to_values(array, draws[own])
        return array
