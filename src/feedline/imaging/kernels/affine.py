"""Affine warps with the arithmetic of Pillow's `Image.transform`, which differs from OpenCV's in three ways.

Its cubic filter has a = -1. A pixel is either sampled or filled, and never a blend of both. Results are rounded down.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, READ_BYTES, Pointer, float32, int64, kernel, step
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.sampling import sample_2x2, sample_4x4

Bytes = NDArray[np.uint8]
Six = tuple[float, float, float, float, float, float]
MARGIN = 2
"""How many repeated pixels `interpolate` needs around the image."""
_MATRIX = numba.types.UniTuple(numba.float64, 6)


@step
def _fixed(value: float) -> int:
    return int64(math.floor(value * 65536.0 + 0.5))


@kernel(numba.void(READ_BYTES, numba.int64, numba.int64, _MATRIX, READ_BYTES, BYTES))
def nearest(image: Bytes, height: int, width: int, inverse: Six, fill: Bytes, out: Bytes) -> None:
    """A pixel may have any number of bytes: as many as `fill` has."""
    a, b, c, d, e, f = inverse
    size, blank, pixels = len(fill), pointer(fill, 0, np.uint8), pointer(image, 0, np.uint8)
    first_u, first_v, step_u, step_v = _fixed(c + (a + b) * 0.5), _fixed(f + (d + e) * 0.5), _fixed(a), _fixed(d)
    for y in range(height):
        row_u, row_v = first_u + y * _fixed(b), first_v + y * _fixed(e)
        for x in range(width):
            u, v = (row_u + x * step_u) >> 16, (row_v + x * step_v) >> 16
            source = pointer(pixels, (v * width + u) * size, np.uint8) if 0 <= u < width and 0 <= v < height else blank
            target = pointer(out, (y * width + x) * size, np.uint8)
            if size == 3:
                target[0], target[1], target[2] = source[0], source[1], source[2]
            elif size == 1:
                target[0] = source[0]
            else:
                for i in range(size):
                    target[i] = source[i]


@step
def _locate(first: float, slope: float, length: int, cells: Pointer, shares: Pointer, count: int) -> None:
    """Along one axis of the source, finds for each pixel of a row the centre before it, and the distance past that.

    Centres count from 1, so that 0 is the one before the image. A pixel outside the image gets -1.
    """
    for x in range(count):
        at: float = slope * (np.int32(x) + 0.5) + first
        is_inside = (at >= 0.0) & (at < length)
        at = at + 0.5 if is_inside else 0.0
        cell = np.int32(at)
        cells[x], shares[x] = cell if is_inside else np.int32(-1), at - cell


@step
def _weigh(weights: Pointer, taps: int, count: int) -> None:
    """Turns the distances in the first `count` entries into a row of weights for each tap."""
    one = float32(1)
    if taps == 2:
        for x in range(count):
            weights[x], weights[count + x] = one - weights[x], weights[x]
    else:
        for x in range(count):
            past = weights[x]
            rest = one - past
            both = past * rest
            weights[x], weights[count + x] = -both * rest, rest + both * rest
            weights[2 * count + x], weights[3 * count + x] = past + both * past, -both * past


@kernel(numba.void(READ_BYTES, *[numba.int64] * 3, _MATRIX, READ_BYTES, BYTES))
def interpolate(padded: Bytes, height: int, width: int, taps: int, inverse: Six, fill: Bytes, out: Bytes) -> None:
    """Is bilinear with 2 `taps`, and bicubic with 4. `padded` has four bytes for each pixel, and a `MARGIN`.

    `out` gets as many channels as `fill` has, which is at most four. It needs three spare bytes at its end.
    """
    a, b, c, d, e, f = inverse
    channels, stride = len(fill), 4 * (width + 2 * MARGIN)
    scratch = np.zeros(40 * width + 4, np.uint8)
    columns, rows = pointer(scratch, 0, np.int32), pointer(scratch, 4 * width, np.int32)
    across, down = pointer(scratch, 8 * width, np.float32), pointer(scratch, (8 + 4 * taps) * width, np.float32)
    for i in range(channels):
        scratch[40 * width + i] = fill[i]
    blank = pointer(scratch, 40 * width, np.uint32)[0]
    corner = pointer(padded, (MARGIN - taps // 2) * (stride + 4), np.uint8)
    for y in range(height):
        _locate(b * (y + 0.5) + c, a, width, columns, across, width)
        _locate(e * (y + 0.5) + f, d, height, rows, down, width)
        _weigh(across, taps, width)
        _weigh(down, taps, width)
        for x in range(width):
            source, weights = (
                pointer(corner, rows[x] * stride + 4 * columns[x], np.uint8),
                pointer(across, 4 * x, np.float32),
            )
            target = pointer(out, (y * width + x) * channels, np.uint8)
            if rows[x] | columns[x] < 0:
                pointer(target, 0, np.uint32)[0] = blank
            elif taps == 4:
                sample_4x4(source, stride, weights, width, target)
            else:
                sample_2x2(source, stride, weights, width, target)
    scratch[0] = 0  # Numba frees an array after its last use, and pointers do not count as one.
