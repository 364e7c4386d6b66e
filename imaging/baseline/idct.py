"""The inverse DCT of sixteen blocks at once, one in each lane, so that nothing needs transposing.

It is Loeffler, Ligtenberg and Moschytz's algorithm with libjpeg's 13-bit constants and its rounding, and so gives
libjpeg's very bytes.
"""

from typing import Any

import numpy as np

from feedline.imaging.compiling import Pointer, int64, step
from feedline.imaging.lanes import pointer
from feedline.imaging.words import LANES, all_lanes, any_lane, load, store, store_pairs, to_level

TILE_VALUES = 66 * LANES
"""The coefficients of sixteen blocks, and rows of scrap."""
_DIAGONALS = sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8))
_FROM_ZIGZAG = np.array(_DIAGONALS, np.uint8)
# No real image comes near this. Beyond it libjpeg's 16-bit vector code wraps around, in ways of its own.
_SAFE_BITS = 14


@step
def _transform(work: Pointer, at: int, stride: int, rounding: int, shift: int) -> Any:
    """Eight values in place. Returns lanes whose high bits are set if a result is out of the safe range."""
    c0, c2 = load(work, at), load(work, at + 2 * stride)
    c4, c6 = load(work, at + 4 * stride), load(work, at + 6 * stride)
    turned = (c2 + c6) * 4433
    wide, narrow = turned + c2 * 6270, turned - c6 * 15137
    total, difference = ((c0 + c4) << 13) + rounding, ((c0 - c4) << 13) + rounding
    even = total + wide, difference + narrow, difference - narrow, total - wide

    c1, c3 = load(work, at + stride), load(work, at + 3 * stride)
    c5, c7 = load(work, at + 5 * stride), load(work, at + 7 * stride)
    shared = (c7 + c3 + c5 + c1) * 9633
    z73, z51 = shared - (c7 + c3) * 16069, shared - (c5 + c1) * 3196
    z71, z53 = (c7 + c1) * 7373, (c5 + c3) * 20995
    odd = c1 * 12299 - z71 + z51, c3 * 25172 - z53 + z73, c5 * 16819 - z53 + z51, c7 * 2446 - z71 + z73

    spread = all_lanes(0)
    for i in range(4):
        first, last = (even[i] + odd[i]) >> shift, (even[i] - odd[i]) >> shift
        store(work, at + i * stride, first)
        store(work, at + (7 - i) * stride, last)
        spread = spread | (first + (1 << _SAFE_BITS)) | (last + (1 << _SAFE_BITS))
    return spread


@step
def invert_tile(tile: Pointer, quantization: Pointer, work: Pointer, out: Pointer, stride: int) -> bool:
    """Writes 8 rows of 128 levels and clears the tile. False if the values are out of the safe range."""
    spread = all_lanes(0)
    for k in range(64):
        value = load(tile, LANES * k) * quantization[k]
        store(tile, LANES * k, all_lanes(0))
        store(work, LANES * int64(_FROM_ZIGZAG[k]), value)
        spread = spread | (value + (1 << _SAFE_BITS))
    # The constants are cast, or Numba would compile the transform once for each set of them.
    for column in range(8):
        spread = spread | _transform(work, LANES * column, int64(8 * LANES), int64(1 << 10), int64(11))
    for row in range(8):
        at = 8 * LANES * row
        _transform(work, at, int64(LANES), int64((1 << 17) + (128 << 18)), int64(18))
        left = right = all_lanes(0)
        for x in range(4):
            left = left | to_level(load(work, at + LANES * x)) << 8 * x
            right = right | to_level(load(work, at + LANES * (x + 4))) << 8 * x
        store_pairs(pointer(out, row * stride, np.int32), 0, left, right)
    return not any_lane(spread >> (_SAFE_BITS + 1))
