"""The inverse DCT of sixteen blocks at once, one in each lane, so that nothing needs transposing.

It is Loeffler, Ligtenberg and Moschytz's algorithm with libjpeg's 13-bit constants and its rounding, and so gives
exactly libjpeg's bytes.
"""

from typing import Any

import numpy as np

from feedline.imaging.compiling import Pointer, int64, step
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int32 import LANES, all_lanes, leading_zeros, load, store, store_pairs, to_level

TILE_VALUES = 66 * LANES
"""A tile's length: the 64 coefficients of sixteen blocks, and two spare rows for stray writes."""
_DIAGONALS = sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8))
_FROM_ZIGZAG = np.array(_DIAGONALS, np.uint8)
WORK_BYTES = 4 * (64 + 4) * LANES
# One row for each result of the transforms to 1, 2 and 4 samples.
_REDUCED = np.array(
    [
        [1 << 14, 0, 0, 0, 0, 0, 0, 0],
        [1 << 15, 29692, 0, -10426, 0, 6967, 0, -5906],
        [1 << 15, -29692, 0, 10426, 0, -6967, 0, 5906],
        [1 << 14, 20995, 15137, 7373, 0, -4926, -6270, -4176],
        [1 << 14, 8697, -15137, -17799, 0, 11893, 6270, -1730],
        [1 << 14, -8697, -15137, 17799, 0, -11893, 6270, 1730],
        [1 << 14, -20995, 15137, -7373, 0, 4926, -6270, 4176],
    ],
    np.int32,
).ravel()
# No real image comes near this limit. Beyond it, libjpeg's 16-bit vector code overflows and gives other results.
_SAFE_BITS = 14


@step
def _transform(work: Pointer, at: int, stride: int, rounding: int, shift: int) -> Any:
    """An 8-point inverse DCT in place. Returns lanes whose high bits are set if a result is out of the safe range."""
    c0, c2 = load(work, at), load(work, at + 2 * stride)
    c4, c6 = load(work, at + 4 * stride), load(work, at + 6 * stride)
    rotated = (c2 + c6) * 4433
    wide, narrow = rotated + c2 * 6270, rotated - c6 * 15137
    total, difference = ((c0 + c4) << 13) + rounding, ((c0 - c4) << 13) + rounding
    even = total + wide, difference + narrow, difference - narrow, total - wide

    c1, c3 = load(work, at + stride), load(work, at + 3 * stride)
    c5, c7 = load(work, at + 5 * stride), load(work, at + 7 * stride)
    shared = (c7 + c3 + c5 + c1) * 9633
    z73, z51 = shared - (c7 + c3) * 16069, shared - (c5 + c1) * 3196
    z71, z53 = (c7 + c1) * 7373, (c5 + c3) * 20995
    odd = c1 * 12299 - z71 + z51, c3 * 25172 - z53 + z73, c5 * 16819 - z53 + z51, c7 * 2446 - z71 + z73

    overflow = all_lanes(0)
    for i in range(4):
        first, last = (even[i] + odd[i]) >> shift, (even[i] - odd[i]) >> shift
        store(work, at + i * stride, first)
        store(work, at + (7 - i) * stride, last)
        overflow = overflow | (first + (1 << _SAFE_BITS)) | (last + (1 << _SAFE_BITS))
    return overflow


@step
def _transform_reduced(work: Pointer, at: int, stride: int, size: int, rounding: int, shift: int) -> Any:
    """`_transform` for 1, 2 or 4 results, as a plain matrix product."""
    results, overflow = pointer(work, 4 * 64 * LANES, np.int32), all_lanes(0)
    for i in range(size):
        total = all_lanes(rounding)
        for k in range(8):
            total = total + load(work, at + k * stride) * _REDUCED[8 * (size - 1 + i) + k]
        store(results, LANES * i, total >> shift)
    for i in range(size):
        store(work, at + i * stride, load(results, LANES * i))
        overflow = overflow | (load(results, LANES * i) + (1 << _SAFE_BITS))
    return overflow


@step
def _levels(work: Pointer, at: int, count: int) -> Any:
    """Clips up to four values to 0..255, and packs them as the bytes of one int32 in each lane."""
    word = all_lanes(0)
    for x in range(count):
        word = word | to_level(load(work, at + LANES * x)) << 8 * x
    return word


@step
def invert_tile(tile: Pointer, quantization: Pointer, size: int, work: Pointer, out: Pointer, stride: int) -> bool:
    """Writes each block as `size` × `size` levels, and clears the tile. False if a value is out of the safe range."""
    overflow = all_lanes(0)
    for k in range(64):
        value = load(tile, LANES * k) * quantization[k]
        store(tile, LANES * k, all_lanes(0))
        store(work, LANES * int64(_FROM_ZIGZAG[k]), value)
        overflow = overflow | (value + (1 << _SAFE_BITS))
    # The constants are cast, or Numba would compile each step once for each set of them.
    down, across = int64(8 * LANES), int64(LANES)
    if size == 8:
        for column in range(8):
            overflow = overflow | _transform(work, LANES * column, down, int64(1 << 10), int64(11))
        for row in range(8):
            _transform(work, down * row, across, int64((1 << 17) + (128 << 18)), int64(18))
            left, right = _levels(work, down * row, int64(4)), _levels(work, down * row + 4 * LANES, int64(4))
            store_pairs(pointer(out, row * stride, np.int32), 0, left, right)
    else:
        extra = 2 if size == 2 else 1  # The matrices have this many more bits than the full transform's.
        for column in range(1 if size == 1 else 8):
            overflow = overflow | _transform_reduced(work, LANES * column, down, size, 1 << (10 + extra), 11 + extra)
        for row in range(size):
            _transform_reduced(work, down * row, across, size, 257 << (17 + extra), 18 + extra)
            word, line = _levels(work, down * row, size), pointer(out, row * stride, np.uint8)
            if size == 1:
                store(line, 0, word)
            elif size == 2:
                store(pointer(line, 0, np.int16), 0, word)
            else:
                store(pointer(line, 0, np.int32), 0, word)
    return bool(leading_zeros(overflow >> (_SAFE_BITS + 1)) == LANES)


@step
def clear_tile(tile: Pointer) -> None:
    for k in range(64):
        store(tile, LANES * k, all_lanes(0))
