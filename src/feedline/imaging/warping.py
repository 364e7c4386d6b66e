"""Affine warps as Pillow's `Image.transform` makes them, which is how timm and torchvision warp PIL images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Image
from feedline.imaging.opencv import opencv

Inverse = tuple[float, float, float, float, float, float]
"""Pillow's a to f: the output's point (x, y) shows the input's point (ax + by + c, dx + ey + f).

An image's corner is at (0, 0), so its first pixel's centre is at (0.5, 0.5).
"""
_TAPS = {"bilinear": 2, "bicubic": 4}


def rotation(degrees: float, height: int, width: int) -> Inverse:
    """Turns anticlockwise about the centre, as Pillow's `rotate` does."""
    turn = -math.radians(degrees % 360)
    cos, sin, x, y = round(math.cos(turn), 15), round(math.sin(turn), 15), width / 2, height / 2
    return cos, sin, x - (cos * x + sin * y), -sin, cos, y - (cos * y - sin * x)


def between_centres(inverse: Inverse) -> NDArray[np.float64]:
    """Returns the same map as a 3×3 matrix, for coordinates in which the first pixel's centre is at (0, 0)."""
    a, b, c, d, e, f = inverse
    return np.array([[a, b, c + (a + b - 1) / 2], [d, e, f + (d + e - 1) / 2], [0, 0, 1]])


def affine(image: Image, inverse: Inverse, interpolation: str, fill: int | Sequence[int]) -> Image:
    """Returns new pixels, with one or three channels as given. `fill` is a level, or has one for each channel.

    "nearest" gives Pillow's bytes. "bilinear" and "bicubic" do too, but for a few that are one level off.
    """
    a, b, c, d, e, f = inverse
    if interpolation == "nearest" or (a, b, c % 1, d, e, f % 1) == (1, 0, 0, 0, 1, 0):
        return nearest(image, inverse, fill)
    from feedline.imaging.precompiled import affine as kernels  # Imported here, so that only its users compile it.

    cv2, (height, width, channels) = opencv(), image.shape
    wide = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA if channels == 3 else cv2.COLOR_GRAY2RGBA)
    padded = cv2.copyMakeBorder(wide, *[kernels.MARGIN] * 4, cv2.BORDER_REPLICATE)
    out, blank = np.empty(image.size + 3, np.uint8), np.full(channels, fill, np.uint8)
    kernels.interpolate(padded.ravel(), height, width, _TAPS[interpolation], _floats(inverse), blank, out)
    return out[:-3].reshape(image.shape)


def nearest(array: NDArray[Any], inverse: Inverse, fill: float | Sequence[float]) -> NDArray[Any]:
    """Warps an array of any type, whose first two axes are the height and the width."""
    from feedline.imaging.precompiled import affine as kernels

    out, blank = np.empty(array.shape, array.dtype), np.full(array.shape[2:], fill, array.dtype)
    pixels, blank_bytes, out_bytes = (each.ravel().view(np.uint8) for each in (array, blank, out))
    kernels.nearest(pixels, array.shape[0], array.shape[1], _floats(inverse), blank_bytes, out_bytes)
    return out


def affine_bands(bands: NDArray[np.float32], inverse: Inverse, interpolation: str) -> NDArray[np.float32]:
    """Warps any number of float32 bands, and fills with 0."""
    if interpolation == "nearest":
        return nearest(bands, inverse, 0)
    import PIL.Image

    size, kind = (bands.shape[1], bands.shape[0]), PIL.Image.Resampling[interpolation.upper()]
    planes = (PIL.Image.fromarray(plane) for plane in bands.transpose(2, 0, 1))
    return np.dstack([np.asarray(each.transform(size, PIL.Image.Transform.AFFINE, inverse, kind)) for each in planes])


def _floats(inverse: Inverse) -> Inverse:
    a, b, c, d, e, f = map(float, inverse)
    return a, b, c, d, e, f
