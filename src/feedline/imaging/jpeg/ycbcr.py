"""Converting planes of luma and chroma to RGB rows, with libjpeg's triangle filter and its rounding."""

import numpy as np

from feedline.imaging.compiling import Pointer, step
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int16 import SHORT_LANES, high_half, load_shorts, store_rgb, store_shorts


@step
def upsample(near: Pointer, far: Pointer, count: int, tall: bool, smooth: bool, sums: Pointer, out: Pointer) -> None:
    """Upsamples a chroma row to twice its width, weighting the nearest sample and the next 3:1 along both axes.

    Unless `smooth`, each sample is only repeated.
    """
    for x in range(0, count, SHORT_LANES):
        store_shorts(sums, x + 1, load_shorts(near, x) * 3 + load_shorts(far, x))
    sums[0], sums[count + 1] = sums[1], sums[count]
    even, odd = (8, 7) if tall else (4, 8)
    reach, pairs = 1 if smooth else 0, pointer(out, 0, np.int16)
    for x in range(0, count, SHORT_LANES):
        centre = load_shorts(sums, x + 1) * 3
        left, right = centre + load_shorts(sums, x + 1 - reach), centre + load_shorts(sums, x + 1 + reach)
        store_shorts(pairs, x, (left + even) >> 4 | (right + odd) >> 4 << 8)


@step
def to_rgb(luma: Pointer, blue: Pointer, red: Pointer, width: int, out: Pointer) -> None:
    """Converts one row to RGB. It writes up to 31 pixels and four bytes past the row's end.

    libjpeg adds 91,881 Cr, -22,554 Cb - 46,802 Cr and 116,130 Cb, each divided by 65,536 and rounded. Here those
    factors are split into parts whose products fit 16 bits, with the same results.
    """
    for x in range(0, width, SHORT_LANES):
        y, cb, cr = load_shorts(luma, x), load_shorts(blue, x) - 128, load_shorts(red, x) - 128
        r = y + cr + ((high_half(cr + cr, 26345) + 1) >> 1)
        g = y - cr + ((cr * 73 - cb * 88 + ((cr * 46 - cb * 26) >> 8) + 128) >> 8)
        b = y + (cb + cb) + ((high_half(cb + cb, -14942) + 1) >> 1)
        store_rgb(out, 3 * x, r, g, b)
