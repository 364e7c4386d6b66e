"""The kernel behind `ColorJitter`: torchvision's four formulas, in place, each rounded to whole levels."""

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, Pointer, float32, kernel, step
from feedline.imaging.kernels import BRIGHTNESS, CONTRAST, HUE, SATURATION
from feedline.imaging.simd.float32 import pointer


@step
def _level(value: float) -> int:
    value += float32(0.5)
    value = value if value > float32(0) else float32(0)
    return int(np.int32(value if value < float32(255) else float32(255)))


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
    for i in range(count):
        r, g, b = r + int(pixels[3 * i]), g + int(pixels[3 * i + 1]), b + int(pixels[3 * i + 2])
    return _luma(float32(r / count), float32(g / count), float32(b / count))


@step
def _channel_at(sixths: float, high: float, chroma: float) -> int:
    """One channel of a colour whose hue is this many sixths of a turn, up to 12, past that channel's opposite."""
    sixths -= float32(6) if sixths >= float32(6) else float32(0)
    share = float32(2) - abs(sixths - float32(3))
    share = share if share > float32(0) else float32(0)
    return _level(high - chroma + chroma * (share if share < float32(1) else float32(1)))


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


@kernel(numba.void(BYTES, numba.int64, numba.int64, numba.float32))
def change_colors(levels: NDArray[np.uint8], channels: int, kind: int, amount: float) -> None:
    """Applies one change of this `kind` in place. Saturation and hue leave grey images as they are."""
    pixels, count, rest = pointer(levels, 0, np.uint8), len(levels) // channels, float32(1) - amount
    if kind == BRIGHTNESS or kind == CONTRAST:  # noqa: SIM109 (a tuple takes longer to compile)
        offset = rest * _mean_luma(pixels, count, channels) if kind == CONTRAST else float32(0)
        for i in range(len(levels)):
            pixels[i] = _level(amount * float32(pixels[i]) + offset)
    elif kind == SATURATION and channels == 3:
        for i in range(count):
            r, g, b = float32(pixels[3 * i]), float32(pixels[3 * i + 1]), float32(pixels[3 * i + 2])
            offset = rest * _luma(r, g, b)
            pixels[3 * i] = _level(amount * r + offset)
            pixels[3 * i + 1] = _level(amount * g + offset)
            pixels[3 * i + 2] = _level(amount * b + offset)
    elif kind == HUE and channels == 3:
        _rotate_hue(pixels, count, amount)
