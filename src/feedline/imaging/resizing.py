"""Resizing one uint8 image into a new array, by each kind of interpolation."""

from collections.abc import Sequence

import numpy as np

from feedline.core.ops import Image, ResizeAndCrop
from feedline.core.scaling import centre_and_spread
from feedline.imaging.kernels import render
from feedline.imaging.opencv import opencv

_ONE_IMAGE = np.array([0], np.int64)
_UNSCALED = centre_and_spread(None).ravel()


def resized(window: Image, size: Sequence[int], linear: bool = False, color: int = render.RGB) -> Image:
    out = np.empty((*size, 1 if color >= render.LUMA else 3), np.uint8)
    render.render(window, _ONE_IMAGE, size[0], size[1], linear, color, False, _UNSCALED, out.ravel())
    return out


def antialiased(image: Image, radius: int, size: Sequence[int], geometry: ResizeAndCrop) -> Image:
    """Resizes as Pillow does, and returns the part of this `size` that `geometry` chooses."""
    from feedline.imaging.kernels.antialias import resize  # Imported here, so that only its users compile it.

    out = np.empty((*size, 3), np.uint8)
    resize(image, radius, *geometry, size[1], out.ravel())
    return out


def in_two_steps(window: Image, size: Sequence[int]) -> Image:
    """Uses OpenCV's bilinear resize. Past a mean factor of 4 it skips most pixels, so this goes via 2× size."""
    cv2, (height, width) = opencv(), size
    if window.shape[0] / height + window.shape[1] / width > 8:
        window = cv2.resize(window, (2 * width, 2 * height))
    result: Image = cv2.resize(window, (width, height))
    return result
