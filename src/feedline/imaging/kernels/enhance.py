"""The parts of Pillow's `ImageEnhance` and `ImageOps` that no lookup table can do, with Pillow's arithmetic."""

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, READ_BYTES, Pointer, float32, kernel, step, uint32
from feedline.imaging.simd.float32 import pointer

Bytes = NDArray[np.uint8]


@step
def _luma(pixels: Pointer, at: int) -> int:
    weighted = uint32(
        19595 * uint32(pixels[at]) + 38470 * uint32(pixels[at + 1]) + 7471 * uint32(pixels[at + 2]) + 32768
    )
    return int(np.int32(weighted >> 16))


@step
def _blended(base: int, level: int, factor: float) -> int:
    start = float32(np.int32(base))
    value = start + factor * (float32(level) - start)
    value = value if value > float32(0) else float32(0)
    return int(np.int32(value if value < float32(255) else float32(255)))


@kernel(numba.void(READ_BYTES, numba.int64, numba.int64[::1]))
def count_levels(image: Bytes, channels: int, counts: NDArray[np.int64]) -> None:
    """Adds to `counts`, which has 256 entries for each of one or three channels."""
    pixels, totals = pointer(image, 0, np.uint8), pointer(counts, 0, np.int64)
    if channels == 1:
        for i in range(len(image)):
            totals[pixels[i]] += 1
    else:
        for i in range(len(image) // 3):
            totals[pixels[3 * i]] += 1
            totals[256 + pixels[3 * i + 1]] += 1
            totals[512 + pixels[3 * i + 2]] += 1


@kernel(numba.int64(READ_BYTES))
def total_luma(rgb: Bytes) -> int:
    pixels, total = pointer(rgb, 0, np.uint8), 0
    for i in range(len(rgb) // 3):
        total += _luma(pixels, 3 * i)
    return total


@kernel(numba.void(READ_BYTES, numba.float32, BYTES))
def saturate(rgb: Bytes, factor: float, out: Bytes) -> None:
    pixels, result = pointer(rgb, 0, np.uint8), pointer(out, 0, np.uint8)
    for i in range(len(rgb) // 3):
        grey, r, g, b = _luma(pixels, 3 * i), pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2]
        result[3 * i] = _blended(grey, r, factor)
        result[3 * i + 1] = _blended(grey, g, factor)
        result[3 * i + 2] = _blended(grey, b, factor)


@step
def _three(row: Pointer, at: int, channels: int) -> int:
    return int(row[at]) + int(row[at + channels]) + int(row[at + 2 * channels])


@kernel(numba.void(READ_BYTES, numba.int64, numba.int64, numba.float32, BYTES))
def sharpen(image: Bytes, width: int, channels: int, factor: float, out: Bytes) -> None:
    """Blends each pixel with a mean of its 3×3 neighbours in which it counts five times. The border is not written."""
    stride = width * channels
    for y in range(1, len(image) // stride - 1):
        above, row = pointer(image, (y - 1) * stride, np.uint8), pointer(image, y * stride, np.uint8)
        below, result = pointer(row, stride, np.uint8), pointer(out, y * stride + channels, np.uint8)
        for i in range(stride - 2 * channels):
            level = row[i + channels]
            total = _three(above, i, channels) + _three(row, i, channels) + _three(below, i, channels) + 4 * int(level)
            result[i] = _blended(int(np.uint16(total + 6) // np.uint16(13)), level, factor)
