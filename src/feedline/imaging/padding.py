"""Windows that reach outside an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Image, Window


def is_within(window: Window, rows: int, columns: int) -> bool:
    top, left, height, width = window
    return 0 <= top <= rows - height and 0 <= left <= columns - width


def padded_window(image: Image, window: Window, mode: str, fill: Sequence[int] | NDArray[Any]) -> Image:
    """Returns new pixels. `mode` is "constant", "edge", "reflect" or "symmetric", as for NumPy's `pad`.

    For "constant", `fill` has the bytes of one pixel.
    """
    (top, left, height, width), (rows, columns, depth) = window, image.shape
    if mode != "constant":
        return image.take(_indices(top, height, rows, mode), 0).take(_indices(left, width, columns, mode), 1)
    out = np.empty((height, width, depth), np.uint8)
    out[0] = fill
    out[1:] = out[0]  # NumPy repeats a row far faster than a pixel.
    part = image[max(0, top) : max(0, top + height), max(0, left) : max(0, left + width)]
    out[max(0, -top) :, max(0, -left) :][: part.shape[0], : part.shape[1]] = part
    return out


def _indices(start: int, length: int, size: int, mode: str) -> NDArray[np.intp]:
    places = np.arange(start, start + length)
    if mode == "edge" or size == 1:
        return np.minimum(np.maximum(places, 0), size - 1)
    repeats_edge = mode == "symmetric"
    period = 2 * (size - 1 + repeats_edge)
    places %= period
    return np.minimum(places, period - repeats_edge - places)
