"""Planes of luma and chroma to RGB rows, with libjpeg's triangle filter and its rounding."""

from feedline.imaging.compiling import Pointer, step
from feedline.imaging.words import LANES, load, store, store_pairs, store_triples, to_level


@step
def widen(near: Pointer, far: Pointer, count: int, tall: bool, smooth: bool, sums: Pointer, out: Pointer) -> None:
    """A chroma row at twice its width: three parts the nearest sample to one part the next, along both axes.

    Unless `smooth`, each sample is only repeated.
    """
    for x in range(0, count, LANES):
        store(sums, x + 1, load(near, x) * 3 + load(far, x))
    sums[0], sums[count + 1] = sums[1], sums[count]
    even, odd = (8, 7) if tall else (4, 8)
    reach = 1 if smooth else 0
    for x in range(0, count, LANES):
        centre, left, right = load(sums, x + 1) * 3, load(sums, x + 1 - reach), load(sums, x + 1 + reach)
        store_pairs(out, 2 * x, (centre + left + even) >> 4, (centre + right + odd) >> 4)


@step
def to_rgb(luma: Pointer, blue: Pointer, red: Pointer, width: int, out: Pointer) -> None:
    """It writes up to 15 pixels too many."""
    for x in range(0, width, LANES):
        y, cb, cr = (load(luma, x) << 16) + 32768, load(blue, x) - 128, load(red, x) - 128
        r = to_level((y + cr * 91881) >> 16)
        g = to_level((y - cb * 22554 - cr * 46802) >> 16)
        b = to_level((y + cb * 116130) >> 16)
        store_triples(out, 3 * x, r | g << 8 | b << 16)
