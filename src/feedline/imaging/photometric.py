"""Changes of tone and colour, with the bytes that Pillow's `ImageOps` and `ImageEnhance` give.

Each function takes uint8 pixels with one or three channels, leaves them as they are, and returns a new array.
A `factor` of 1 changes nothing, and one of 0 gives black, grey or a smoothed image.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Image
from feedline.imaging.opencv import opencv
from feedline.imaging.precompiled import enhance

_LEVELS = np.arange(256)
_FLOAT_LEVELS = _LEVELS.astype(np.float32)


def _looked_up(image: Image, table: NDArray[Any]) -> Image:
    """`table` has 256 entries, or a row of them for each channel. They are clipped and rounded down."""
    levels = np.ascontiguousarray(np.minimum(np.maximum(table, 0), 255).T, np.uint8).reshape(1, 256, -1)
    result: Image = opencv().LUT(image, levels).reshape(image.shape)
    return result


def _histograms(image: Image) -> NDArray[np.int64]:
    counts = np.zeros((image.shape[2], 256), np.int64)
    enhance.count_levels(image.ravel(), image.shape[2], counts.ravel())
    return counts


def autocontrast(image: Image) -> Image:
    """Stretches each channel to the full range."""
    tables = []
    for counts in _histograms(image):
        low, high = counts.nonzero()[0][[0, -1]].tolist()
        scale = 255 / max(1, high - low)
        tables.append(_LEVELS * scale - low * scale if high > low else _LEVELS)
    return _looked_up(image, np.array(tables))


def equalize(image: Image) -> Image:
    """Flattens each channel's histogram."""
    tables = []
    for counts in _histograms(image):
        darker = counts.cumsum() - counts
        step = darker.item(counts.nonzero()[0][-1]) // 255
        tables.append((darker + step // 2) // step if step else _LEVELS)
    return _looked_up(image, np.array(tables))


def invert(image: Image) -> Image:
    return ~image


def posterize(image: Image, bits: int) -> Image:
    """Keeps this many of each level's highest bits."""
    return image & np.uint8(0xFF00 >> min(bits, 8) & 0xFF)


def solarize(image: Image, threshold: float) -> Image:
    """Inverts the levels from `threshold` up."""
    return _looked_up(image, np.where(threshold > _LEVELS, _LEVELS, 255 - _LEVELS))


def solarize_add(image: Image, amount: int, threshold: float = 128) -> Image:
    """Adds `amount` to the levels below `threshold`, as timm does."""
    return _looked_up(image, np.where(threshold > _LEVELS, _LEVELS + amount, _LEVELS))


def brightness(image: Image, factor: float) -> Image:
    return _looked_up(image, np.float32(factor) * _FLOAT_LEVELS)


def contrast(image: Image, factor: float) -> Image:
    total = enhance.total_luma(image.ravel()) if image.shape[2] == 3 else int(image.sum())
    mean = np.float32(int(total / (image.shape[0] * image.shape[1]) + 0.5))
    return _looked_up(image, mean + np.float32(factor) * (_FLOAT_LEVELS - mean))


def color(image: Image, factor: float) -> Image:
    """Changes the saturation."""
    if image.shape[2] == 1:
        return image.copy()
    out = np.empty(image.shape, np.uint8)
    enhance.saturate(image.ravel(), factor, out.ravel())
    return out


def grayscale(image: Image) -> Image:
    """Puts the luma in every channel."""
    return color(image, 0.0)


def sharpness(image: Image, factor: float) -> Image:
    out = image.copy()
    enhance.sharpen(image.ravel(), image.shape[1], image.shape[2], factor, out.ravel())
    return out


def gaussian_blur(image: Image, kernel_size: tuple[int, int], sigma: float) -> Image:
    """Is within a level of torchvision's, which does not use Pillow. `kernel_size` is an odd width and height."""
    cv2, reach = opencv(), math.ceil(4 * sigma)  # The weights further out sum to less than a fiftieth of a level.
    across, down = (cv2.getGaussianKernel(min(side, 2 * reach + 1), sigma, cv2.CV_32F) for side in kernel_size)
    result: Image = cv2.sepFilter2D(image, -1, across, down, borderType=cv2.BORDER_REFLECT_101).reshape(image.shape)
    return result
