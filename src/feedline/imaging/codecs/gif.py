"""GIF, by Pillow. OpenCV is slower, and paints transparent pixels in the background's colour."""

import numpy as np

from feedline.imaging.codecs import by_pillow
from feedline.imaging.raster import Raster, Use


def read(data: bytes, use: Use) -> Raster:
    with by_pillow.opened(data, "Gif") as image:
        if use is not Use.PICTURE and image.mode == "P":
            # GIF stores grey as a palette of the levels in use, so there the indexes mean nothing.
            colours = np.array(image.getpalette()).reshape(-1, 3)
            if (colours == colours[:, :1]).all():
                image = image.convert("LA" if image.has_transparency_data else "L")
        return by_pillow.raster_of(image, use)


def count(data: bytes) -> int:
    return by_pillow.frames(data, "Gif")
