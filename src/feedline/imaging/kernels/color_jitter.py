"""The kernel behind `ColorJitter`: torchvision's four formulas, in place, each rounded to whole levels."""

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, Pointer, float32, kernel, step
from feedline.imaging.kernels import BRIGHTNESS, CONTRAST, HUE, SATURATION
from feedline.imaging.simd.float32 import pointer

_BLOCK = 32
"""The pixels that are tested at once for having one colour."""
_SUMMED_BYTES = 384


@step
def _level(value: float) -> int:
    level = np.int32(value + float32(0.5))
    level = level if level > np.int32(0) else np.int32(0)
    return int(level if level < np.int32(255) else np.int32(255))


@step
def _luma(r: float, g: float, b: float) -> float:
    return float32(0.299) * r + float32(0.587) * g + float32(0.114) * b


@step
def _mean_luma(pixels: Pointer, count: int, channels: int) -> float:
    r = g = b = 0
    if channels == 1:
        for i in range(count):
            r += int(pixels[i])
        return float32(r / count)
    sums, whole = np.zeros(_SUMMED_BYTES, np.uint32), 3 * count - 3 * count % _SUMMED_BYTES
    for start in range(0, whole, _SUMMED_BYTES):  # Summing each channel as it comes would need shuffles.
        part = pointer(pixels, start, np.uint8)
        for i in range(_SUMMED_BYTES):
            sums[i] += part[i]
    for i in range(3 * count - whole):
        sums[i] += pixels[whole + i]
    for i in range(0, _SUMMED_BYTES, 3):
        r, g, b = r + int(sums[i]), g + int(sums[i + 1]), b + int(sums[i + 2])
    return _luma(float32(r / count), float32(g / count), float32(b / count))


@step
def _channel_at(sixths: float, high: float, chroma: float) -> int:
    """One channel of a colour whose hue is this many sixths of a turn, up to 12, past that channel's opposite."""
    sixths -= float32(6) if sixths >= float32(6) else float32(0)
    share = float32(2) - abs(sixths - float32(3))
    share = share if share > float32(0) else float32(0)
    return int(np.int32(high - chroma + chroma * (share if share < float32(1) else float32(1)) + float32(0.5)))


@step
def _rotate_hue(pixels: Pointer, count: int, turn: float) -> None:
    shift = float32(6) * turn
    for i in range(count):
        r, g, b = float32(pixels[3 * i]), float32(pixels[3 * i + 1]), float32(pixels[3 * i + 2])
        high, low = (r if r > g else g), (r if r < g else g)
        high, low = (high if high > b else b), (low if low < b else b)
        chroma = high - low
        base = float32(0) if high == r else float32(2) if high == g else float32(4)
        rise = g - b if high == r else b - r if high == g else r - g
        hue = base + rise / (chroma if chroma > float32(0) else float32(1)) + shift
        hue += float32(6) if hue < float32(0) else float32(0)
        hue -= float32(6) if hue >= float32(6) else float32(0)
        pixels[3 * i] = _channel_at(hue + float32(3), high, chroma)
        pixels[3 * i + 1] = _channel_at(hue + float32(1), high, chroma)
        pixels[3 * i + 2] = _channel_at(hue + float32(5), high, chroma)


@step
def _change(pixels: Pointer, count: int, channels: int, kind: int, amount: float, offset: float) -> None:
    if kind == BRIGHTNESS or kind == CONTRAST:  # noqa: SIM109 (a tuple takes longer to compile)
        for i in range(count * channels):
            pixels[i] = _level(amount * float32(pixels[i]) + offset)
    elif kind == SATURATION and channels == 3:
        for i in range(count):
            r, g, b = float32(pixels[3 * i]), float32(pixels[3 * i + 1]), float32(pixels[3 * i + 2])
            grey = (float32(1) - amount) * _luma(r, g, b)
            pixels[3 * i] = _level(amount * r + grey)
            pixels[3 * i + 1] = _level(amount * g + grey)
            pixels[3 * i + 2] = _level(amount * b + grey)
    elif kind == HUE and channels == 3:
        _rotate_hue(pixels, count, amount)


@step
def _is_flat(pixels: Pointer, at: int) -> bool:
    """Whether the block from this RGB pixel on, and the pixel after it, have one colour."""
    own, following = pointer(pixels, 3 * at, np.int64), pointer(pixels, 3 * at + 3, np.int64)
    if own[0] != following[0]:
        return False
    differences = 0
    for i in range(3 * _BLOCK // 8):
        differences |= own[i] ^ following[i]
    return differences == 0


@step
def _repeat(pixels: Pointer, start: int, stop: int) -> None:
    """Repeats the 8 RGB pixels before `start` up to `stop`."""
    words = pointer(pixels, 3 * start - 24, np.int64)
    first, second, third = words[0], words[1], words[2]
    for i in range(3, 3 + 3 * (stop - start) // 8, 3):
        words[i], words[i + 1], words[i + 2] = first, second, third


@kernel(numba.void(BYTES, numba.int64, numba.int64, numba.float32))
def change_colors(levels: NDArray[np.uint8], channels: int, kind: int, amount: float) -> None:
    """Applies one change of this `kind` in place. Saturation and hue leave grey images as they are.

    Padding is often a third of a letterboxed or warped image, so a run of one colour is computed only at its start.
    """
    pixels, count = pointer(levels, 0, np.uint8), len(levels) // channels
    offset = (float32(1) - amount) * _mean_luma(pixels, count, channels) if kind == CONTRAST else float32(0)
    start, limit = 0, count - _BLOCK if channels == 3 else 0
    while start < count:
        flat = start
        while flat < limit and not _is_flat(pixels, flat):
            flat += _BLOCK
        stop = flat = flat + _BLOCK if flat < limit else count  # The first flat block is computed like any other.
        while stop < limit and _is_flat(pixels, stop):
            stop += _BLOCK
        _change(pointer(pixels, channels * start, np.uint8), flat - start, channels, kind, amount, offset)
        if stop > flat:
            _repeat(pixels, flat, stop)
        start = stop
