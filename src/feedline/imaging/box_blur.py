"""Pillow's `ImageFilter.GaussianBlur`, which is three box blurs along each axis."""

import math

import numpy as np

from feedline.core.ops import Image
from feedline.imaging.opencv import opencv

_PASSES = 3


def box_blurred(image: Image, sigma: float) -> Image:
    """Each box has a fraction of a pixel at both ends, so that the variances add up to that of `sigma`.

    The result is within a level of Pillow's, or within two where many sums lie halfway between levels, as for 1.
    """
    cv2, variance = opencv(), sigma * sigma / _PASSES
    reach = math.floor((math.sqrt(12 * variance + 1) - 1) / 2)
    end = (2 * reach + 1) * (reach * (reach + 1) - 3 * variance) / (6 * (variance - (reach + 1) ** 2))
    box = np.array([[end, *[1] * (2 * reach + 1), end]], np.float32) / np.float32(2 * (reach + end) + 1)
    for weights in [box] * _PASSES + [box.T] * _PASSES:
        image = cv2.filter2D(image, -1, weights, borderType=cv2.BORDER_REPLICATE)
    return image
