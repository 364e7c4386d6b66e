"""Resizing one image into a new array, by each kind of interpolation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Image, ResizeAndCrop
from feedline.core.scaling import centre_and_spread
from feedline.imaging.opencv import opencv
from feedline.imaging.precompiled import render

Floats = NDArray[np.float32]
_ONE_IMAGE = np.array([0], np.int64)
_UNSCALED = centre_and_spread(None).ravel()


def resized(window: Image, size: Sequence[int], linear: bool = False, color: int = render.RGB) -> Image:
    out = np.empty((*size, 1 if color >= render.LUMA else 3), np.uint8)
    render.render(window, _ONE_IMAGE, size[0], size[1], linear, color, False, _UNSCALED, out.ravel())
    return out


def antialiased(image: Image, radius: int, size: Sequence[int], geometry: ResizeAndCrop) -> Image:
    """Resizes as Pillow does, and returns the part of this `size` that `geometry` chooses."""
    from feedline.imaging.precompiled import antialias  # Imported here, so that only its users compile it.

    out = np.empty((*size, 3), np.uint8)
    antialias.resize(image, radius, *geometry, size[1], out.ravel())
    return out


def in_two_steps(window: Image, size: Sequence[int]) -> Image:
    """Uses OpenCV's bilinear resize. Past a mean factor of 4 it skips most pixels, so this goes via 2× size."""
    cv2, (height, width) = opencv(), size
    if window.shape[0] / height + window.shape[1] / width > 8:
        window = cv2.resize(window, (2 * width, 2 * height))
    result: Image = cv2.resize(window, (width, height))
    return result


def resized_bands(bands: Floats, size: Sequence[int], interpolation: str) -> Floats:
    """Resizes any number of float32 bands, with the library whose geometry `interpolation` stands for."""
    cv2, (height, width) = opencv(), size
    if interpolation == "two-step":
        return in_groups(lambda group: in_two_steps(group, size), bands)
    if interpolation in ("area", "linear"):
        flag = cv2.INTER_AREA if interpolation == "area" else cv2.INTER_LINEAR
        return in_groups(lambda group: cv2.resize(group, (width, height), interpolation=flag), bands)
    import PIL.Image

    kind = PIL.Image.Resampling[interpolation.upper()]
    return in_groups(lambda band: PIL.Image.fromarray(band[:, :, 0]).resize((width, height), kind), bands, 1)


def in_groups(function: Callable[[Any], Any], bands: Floats, most: int = 4) -> Floats:
    """Calls `function` on a few bands at a time, since OpenCV takes at most four, and joins the results."""
    parts = [np.atleast_3d(function(bands[:, :, at : at + most])) for at in range(0, bands.shape[2], most)]
    return np.concatenate(parts, 2) if len(parts) > 1 else parts[0]
