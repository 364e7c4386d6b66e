"""torchvision's change of hue for a PIL image, which goes through Pillow's HSV with 8 bits for each channel."""

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, READ_BYTES, float32, kernel, step
from feedline.imaging.simd.float32 import pointer


@step
def _hue(r: float, g: float, b: float, high: float, chroma: float) -> int:
    """From 0 to 254. Pillow rounds down, so each rounding to float32 on the way must be where Pillow has it."""
    ahead, behind = (b, g) if r == high else (r, b) if g == high else (g, r)
    base = 0.0 if r == high else 2.0 if g == high else 4.0
    sixths = float32(base + np.float64((high - ahead) / chroma) - np.float64((high - behind) / chroma))
    turn = np.float64(sixths) / 6.0 + 1.0
    return int(np.int32(np.float64(float32(turn - 1.0 if turn >= 1.0 else turn)) * 255.0))


@step
def _channel(sixths: float, high: float, spread: float) -> int:
    """One channel of a colour whose hue is this many sixths of a turn, up to 12, past that channel's opposite."""
    sixths -= float32(6) if sixths >= float32(6) else float32(0)
    lack = abs(sixths - float32(3)) - float32(1)
    lack = lack if lack > float32(0) else float32(0)
    return int(np.int32(high - spread * (lack if lack < float32(1) else float32(1)) + float32(0.5)))


@kernel(numba.void(READ_BYTES, numba.int64, BYTES))
def turn(rgb: NDArray[np.uint8], steps: int, out: NDArray[np.uint8]) -> None:
    pixels, result, one = pointer(rgb, 0, np.uint8), pointer(out, 0, np.uint8), float32(1)
    for i in range(len(rgb) // 3):
        r, g, b = float32(pixels[3 * i]), float32(pixels[3 * i + 1]), float32(pixels[3 * i + 2])
        high, low = (r if r > g else g), (r if r < g else g)
        high, low = (high if high > b else b), (low if low < b else b)
        chroma = high - low
        hue = np.uint8(_hue(r, g, b, high, chroma if chroma > one else one) + steps)
        saturation = np.int32(np.float64(chroma / (high if high > one else one)) * 255.0)
        sixths, spread = float32(hue) * float32(6 / 255), high * float32(saturation) * float32(1 / 255)
        result[3 * i] = _channel(sixths + float32(3), high, spread)
        result[3 * i + 1] = _channel(sixths + one, high, spread)
        result[3 * i + 2] = _channel(sixths + float32(5), high, spread)
