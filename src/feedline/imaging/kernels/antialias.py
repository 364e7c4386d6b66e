"""Antialiased bilinear and bicubic resizing, with the bytes that Pillow 13 gives.

A model that was trained on Pillow's pixels changes some answers even when they are off by one level. So this has
Pillow's arithmetic: weights with 22 fractional bits, and one pass for each axis, whose result is rounded and clipped to
uint8. `render` keeps floats between its passes, which is faster but cannot give these bytes.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, Pointer, kernel, step
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int32 import LANES, add_two_pixels, all_lanes, load, store, to_level

_BITS = 22
_HALF = 1 << (_BITS - 1)


@step
def _filter(radius: int, distance: float) -> float:
    """With a radius of 1 a triangle, and with 2 Keys's cubic with a = -0.5."""
    x = abs(distance)
    if x >= radius:
        return 0.0
    if radius == 1:
        return 1.0 - x
    return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5


@step
def _most_taps(source: int, target: int, radius: int) -> int:
    """How many source pixels can touch one target pixel, rounded up to a whole number of pairs."""
    return (min(source, int(2 * radius * max(1.0, source / target)) + 2) + 1) & -2


@step
def _taps(source: int, target: int, radius: int, i: int, weights: Pointer, stride: int) -> tuple[int, int]:
    """Returns the first source pixel of target pixel `i`, and how many it has.

    Their weights are written in pairs that are `stride` apart.
    """
    scale = source / target
    stretch = max(1.0, scale)
    centre, inverse = (i + 0.5) * scale, 1.0 / stretch
    first = max(0, int(centre - radius * stretch + 0.5))
    count = min(source, int(centre + radius * stretch + 0.5)) - first
    total = 0.0
    for k in range(count):
        total += _filter(radius, (k + first - centre + 0.5) * inverse)
    for k in range(count):
        weight = _filter(radius, (k + first - centre + 0.5) * inverse) / total
        weights[stride * (k >> 1) + (k & 1)] = int(weight * (1 << _BITS) + math.copysign(0.5, weight))
    return first, count


@step
def _blend_along(
    row: Pointer, first: Pointer, weights: Pointer, most: int, taps: int, out: Pointer, width: int
) -> None:
    """Resizes one row, four pixels at a time. Each pixel has room for `most` weights, and uses at most `taps`."""
    for x in range(0, width, 4):
        total, starts = all_lanes(_HALF), pointer(first, 4 * x, np.int32)
        for k in range(0, taps, 2):
            own = pointer(weights, 4 * (x * most + 4 * k), np.int32)
            total = add_two_pixels(total, pointer(row, 3 * k, np.uint8), starts, own)
        store(out, 3 * x, to_level(total >> _BITS))


@step
def _blend_down(
    rows: Pointer, stride: int, first: int, period: int, weights: Pointer, count: int, out: Pointer, size: int
) -> None:
    """Sums `count` rows of `size` bytes from row `first` on. Row numbers wrap around at `period`."""
    first %= period
    whole = size & -LANES
    for at in range(0, whole, LANES):
        total, row = all_lanes(_HALF), first
        for k in range(count):
            total = total + load(rows, row * stride + at) * weights[k]
            row = row + 1 if row + 1 < period else 0
        store(out, at, to_level(total >> _BITS))
    for at in range(whole, size):
        single = _HALF
        for k in range(count):
            single += rows[(first + k) % period * stride + at] * weights[k]
        out[at] = max(0, min(255, single >> _BITS))


_WINDOW = numba.types.Array(numba.uint8, 3, "A", readonly=True)


@kernel(numba.void(_WINDOW, *[numba.int64] * 6, BYTES))
def resize(
    image: NDArray[np.uint8],
    radius: int,
    full_height: int,
    full_width: int,
    top: int,
    left: int,
    width: int,
    out: NDArray[np.uint8],
) -> None:
    """Resizes RGB pixels to the full size, but makes only the part that starts at `top` and `left` and fills `out`."""
    rows, columns, _ = image.shape
    down, across = _most_taps(rows, full_height, radius), _most_taps(columns, full_width, radius)
    # Vectors read and write past the end of a row, so each row here has spare bytes.
    padded_width, line_size = (width + 3) & -4, (3 * width + 2 * LANES) & -LANES
    sizes = 4 * padded_width, 4 * padded_width * across, 4 * down, 3 * (columns + across) + 8
    scratch = np.zeros(sizes[0] + sizes[1] + sizes[2] + sizes[3] + down * line_size, np.uint8)
    first_column = pointer(scratch, 0, np.int32)
    column_weights = pointer(first_column, sizes[0], np.int32)
    row_weights = pointer(column_weights, sizes[1], np.int32)
    row = pointer(row_weights, sizes[2], np.uint8)
    ring = pointer(row, sizes[3], np.uint8)  # The last `down` source rows, resized along their length.

    taps = 0
    for x in range(width):
        own = pointer(column_weights, 4 * ((x & -4) * across + 2 * (x & 3)), np.int32)
        first_column[x], count = _taps(columns, full_width, radius, left + x, own, 8)
        taps = max(taps, count)
    is_height_first = rows - full_height > max(0, 2 * (columns - full_width))
    pixels, stride, next_row = pointer(image, 0, np.uint8), image.strides[0], 0
    for y in range(len(out) // (3 * width)):
        first, count = _taps(rows, full_height, radius, top + y, row_weights, 2)
        target = pointer(out, 3 * width * y, np.uint8)
        if is_height_first:
            _blend_down(pixels, stride, first, rows, row_weights, count, row, 3 * columns)
            _blend_along(row, first_column, column_weights, across, taps, ring, width)
            for i in range(3 * width):
                target[i] = ring[i]
            continue
        for source_row in range(max(first, next_row), first + count):
            stored = pointer(pixels, source_row * stride, np.uint8)
            for i in range(3 * columns):
                row[i] = stored[i]
            resized = pointer(ring, source_row % down * line_size, np.uint8)
            _blend_along(row, first_column, column_weights, across, taps, resized, width)
        next_row = max(next_row, first + count)
        _blend_down(ring, line_size, first, down, row_weights, count, target, 3 * width)
    scratch[0] = 0  # Numba frees an array after its last use, and pointers do not count as one.
