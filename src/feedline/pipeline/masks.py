"""Per-pixel labels. They follow a picture's geometry by nearest neighbour, so every value stays as it was stored.

Until `values`, a mask is uint8 like any image, so that the cache can hold it. The last axis has a pixel's bytes, and
its length identifies their type.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.core.ops import Draws, Image, ResizeAndCrop
from feedline.imaging import headers
from feedline.imaging.decoding import Decoder
from feedline.pipeline.rendering import Renderer

_TYPES: dict[int, type] = {1: np.uint8, 2: np.uint16, 3: np.uint8, 4: np.float32}
_PNG_DEPTH, _PNG_KIND = 24, 25
_GREY, _PALETTE, _GREY_AND_ALPHA = 0, 3, 4


def decode(data: bytes, decoder: Decoder) -> Image:
    if data.startswith(headers.JPEG_START):
        image = decoder.decode(data)
        return image[:, :, :1].copy() if headers.jpeg_header(data).components == 1 else image
    kind = data[_PNG_KIND] if data.startswith(headers.PNG_START) and len(data) > _PNG_KIND else None
    stored = decoder.as_stored(_with_grey_palette(data) if kind == _PALETTE else data)
    stored = stored.reshape(*stored.shape[:2], -1)
    if kind in (_GREY, _PALETTE, _GREY_AND_ALPHA):
        stored = stored[:, :, :1]
    if kind == _GREY and data[_PNG_DEPTH] < 8:  # OpenCV scales these up to the range 0 to 255.
        stored = stored // (255 // max(1, 2 ** data[_PNG_DEPTH] - 1))
    pixel_bytes = stored.shape[2] * stored.itemsize
    if _TYPES.get(pixel_bytes) != stored.dtype:
        raise BadSample(f"is no mask: it has {stored.shape[2]} channels of {stored.dtype}")
    return np.ascontiguousarray(stored[:, :, ::-1]).view(np.uint8)


def _with_grey_palette(png: bytes) -> bytes:
    """OpenCV returns a palette's colours and not its indices, so this makes colour i the grey value i."""
    at = len(headers.PNG_START)
    while at + 8 <= len(png):
        length, name = int.from_bytes(png[at : at + 4]), png[at + 4 : at + 8]
        if name == b"PLTE" and length <= 768:
            chunk = name + bytes(index // 3 for index in range(length))
            return png[: at + 4] + chunk + zlib.crc32(chunk).to_bytes(4) + png[at + length + 12 :]
        at += length + 12
    return png


class MaskRenderer(Renderer):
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

    def values(self, window: Image, draws: Draws, fill: int) -> NDArray[Any]:
        """Returns a new array of height × width, with three channels if the mask was stored in colour."""
        mask = self._sized(window)
        array: NDArray[Any] = mask if mask.shape[2] == 3 else mask.view(_TYPES[mask.shape[2]])[:, :, 0]
        for op, own in self._others:
            array = op.apply_to_mask(array, draws[own], fill)
        return array.astype(np.int32) if array.dtype == np.uint16 else array  # torch can do little with uint16.
