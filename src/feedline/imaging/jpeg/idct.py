"""The inverse DCT of sixteen blocks at once, one in each lane, so that nothing needs transposing.

It is Loeffler, Ligtenberg and Moschytz's algorithm with libjpeg's 13-bit constants and its rounding, and so gives
exactly libjpeg's bytes. Its products are multiplied out, so that one instruction weights and adds two 16-bit inputs.
"""

from typing import Any

import numpy as np

from feedline.imaging.compiling import Pointer, int64, step
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int16 import all_pairs, as_words, dot, high_half, load_pairs, pair_high_halves, to_levels
from feedline.imaging.simd.int32 import LANES, all_lanes, leading_zeros, load, store, store_pairs, to_level

TILE_VALUES = 146 * LANES
"""A tile's length: the 64 coefficients of sixteen blocks, and spare rows for stray writes."""
_DIAGONALS = sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8))
_FROM_ZIGZAG = np.array(_DIAGONALS, np.uint8)
_TO_ZIGZAG = np.argsort(_DIAGONALS).astype(np.uint8)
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
def _transform(c04: Any, c26: Any, c13: Any, c57: Any, rounding: int) -> Any:
    """An 8-point inverse DCT of these pairs of coefficients. The results have 13 more bits."""
    total, difference = dot(c04, 8192, 8192) + rounding, dot(c04, 8192, -8192) + rounding
    wide, narrow = dot(c26, 10703, 4433), dot(c26, 4433, -10704)
    e0, e1, e2, e3 = total + wide, difference + narrow, difference - narrow, total - wide
    o0 = dot(c13, 11363, 9633) + dot(c57, 6437, 2260)
    o1 = dot(c13, 9633, -2259) + dot(c57, -11362, -6436)
    o2 = dot(c13, 6437, -11362) + dot(c57, 2261, 9633)
    o3 = dot(c13, 2260, -6436) + dot(c57, 9633, -11363)
    return e0 + o0, e1 + o1, e2 + o2, e3 + o3, e3 - o3, e2 - o2, e1 - o1, e0 - o0


@step
def _dequantized(tile: Pointer, quantization: Pointer, first: int, second: int) -> Any:
    """Takes two coefficients of each block out of the tile. Returns them as pairs, and lanes that are 0 or 1 for those
    in the safe range.
    """
    one, other = int64(_TO_ZIGZAG[first]), int64(_TO_ZIGZAG[second])
    pairs, factors = load_pairs(tile, LANES * one, LANES * other), all_pairs(quantization[one], quantization[other])
    store(tile, LANES * one, all_lanes(0))
    store(tile, LANES * other, all_lanes(0))
    return pairs * factors, high_half(pairs, factors << 16 - _SAFE_BITS) + 1


@step
def _between_passes(work: Pointer, first: int, second: int) -> Any:
    return pair_high_halves(load(work, LANES * first), load(work, LANES * second)) - (1 << _SAFE_BITS)


@step
def _four_levels(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Drops 18 bits from each value, clips it to 0..255, and packs the four as the bytes of one int32 in each lane."""
    return as_words(to_levels(pair_high_halves(a, c) >> 2) | to_levels(pair_high_halves(b, d) >> 2) << 8)


@step
def _invert(tile: Pointer, quantization: Pointer, work: Pointer, out: Pointer, stride: int) -> Any:
    """Writes 8 × 8 levels for each block. Returns lanes that are not 0 if a value is out of the safe range."""
    inputs, results = all_pairs(0, 0), all_lanes(0)
    for x in range(8):
        c04, size04 = _dequantized(tile, quantization, x, x + 32)
        c26, size26 = _dequantized(tile, quantization, x + 16, x + 48)
        c13, size13 = _dequantized(tile, quantization, x + 8, x + 24)
        c57, size57 = _dequantized(tile, quantization, x + 40, x + 56)
        inputs = inputs | size04 | size26 | size13 | size57
        # The offset makes every safe result positive, so that its high bits show whether it is safe.
        column = _transform(c04, c26, c13, c57, int64((1 << 10) + (1 << _SAFE_BITS + 11)))
        for y in range(8):
            store(work, LANES * (8 * y + x), column[y] << 16 - 11)
            results = results | column[y]
    for y in range(8):
        at = 8 * y
        c04, c26 = _between_passes(work, at, at + 4), _between_passes(work, at + 2, at + 6)
        c13, c57 = _between_passes(work, at + 1, at + 3), _between_passes(work, at + 5, at + 7)
        a, b, c, d, e, f, g, h = _transform(c04, c26, c13, c57, int64((1 << 17) + (128 << 18)))
        store_pairs(pointer(out, y * stride, np.int32), 0, _four_levels(a, b, c, d), _four_levels(e, f, g, h))
    return as_words(inputs >> 1) | results >> _SAFE_BITS + 12


@step
def _transform_reduced(work: Pointer, at: int, stride: int, size: int, rounding: int, shift: int) -> Any:
    """An inverse DCT to 1, 2 or 4 results in place, as a plain matrix product. High bits show unsafe results."""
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
def _invert_reduced(tile: Pointer, quantization: Pointer, size: int, work: Pointer, out: Pointer, stride: int) -> Any:
    """`_invert` for 1, 2 or 4 levels on each side."""
    overflow = all_lanes(0)
    for k in range(64):
        value = load(tile, LANES * k) * quantization[k]
        store(tile, LANES * k, all_lanes(0))
        store(work, LANES * int64(_FROM_ZIGZAG[k]), value)
        overflow = overflow | (value + (1 << _SAFE_BITS))
    # The constants are cast, or Numba would compile each step once for each set of them.
    down, across = int64(8 * LANES), int64(LANES)
    extra = 2 if size == 2 else 1  # The matrices have this many more bits than the full transform's.
    for column in range(1 if size == 1 else 8):
        overflow = overflow | _transform_reduced(work, LANES * column, down, size, 1 << (10 + extra), 11 + extra)
    for row in range(size):
        _transform_reduced(work, down * row, across, size, 257 << (17 + extra), 18 + extra)
        word, line = all_lanes(0), pointer(out, row * stride, np.uint8)
        for x in range(size):
            word = word | to_level(load(work, down * row + LANES * x)) << 8 * x
        if size == 1:
            store(line, 0, word)
        elif size == 2:
            store(pointer(line, 0, np.int16), 0, word)
        else:
            store(pointer(line, 0, np.int32), 0, word)
    return overflow >> _SAFE_BITS + 1


@step
def invert_tile(tile: Pointer, quantization: Pointer, size: int, work: Pointer, out: Pointer, stride: int) -> bool:
    """Writes each block as `size` × `size` levels, and clears the tile. False if a value is out of the safe range."""
    if size == 8:
        unsafe = _invert(tile, quantization, work, out, stride)
    else:
        unsafe = _invert_reduced(tile, quantization, size, work, out, stride)
    return bool(leading_zeros(unsafe) == LANES)


@step
def clear_tile(tile: Pointer) -> None:
    for k in range(64):
        store(tile, LANES * k, all_lanes(0))
