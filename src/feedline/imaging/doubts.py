"""Files that decode, but to a picture that lacks what they hold. Each sentence follows the file's name."""

from collections.abc import Sequence

from feedline.core.errors import BadSample
from feedline.core.ops import Image
from feedline.imaging import codecs
from feedline.imaging.raster import FULL_RANGE, Raster, Use, is_uniform

NEARLY_BLACK = "comes out nearly black"
_DARK = 16
"""The high byte of 12-bit data stays below this."""
_DARK_LEVELS = bytes(range(_DARK))


def about_picture(data: bytes, raster: Raster, picture: Image) -> str | None:
    """`picture` was made from `raster`. Only if it is blank is the file decoded a second time."""
    if raster.samples.shape[2] - raster.has_alpha > 3:
        return f"loses its fourth band as an RGB picture. To keep it, pass {FULL_RANGE}"
    if not (raster.is_reduced or raster.has_alpha or raster.samples.itemsize > 1):
        return None
    if not _is_blank(picture):
        return None
    try:
        raster = codecs.read(data, Use.VALUES) if raster.is_reduced else raster
    except BadSample:
        return None
    if raster.is_only_in_alpha:
        return f"comes out blank, since its drawing is only in its alpha channel. To keep that, pass {FULL_RANGE}"
    if raster.samples.itemsize == 2 and raster.white in (None, 65535) and 0 < raster.colours.max() < 256 * _DARK:
        return (
            f"{NEARLY_BLACK}, since its 16-bit values reach only {raster.colours.max():,} and a picture keeps their "
            f"high byte. To get the values, pass {FULL_RANGE}, or for labels feedline.Mask(column)"
        )
    return None


def _is_blank(picture: Image) -> bool:
    """Whether it is dark or of one colour. One row settles that for most pictures, and as bytes it is the quickest."""
    row = picture[len(picture) // 2].tobytes()
    if row != row[:3] * picture.shape[1] and row.lstrip(_DARK_LEVELS):
        return False
    return bool(picture.max() < _DARK) or is_uniform(picture)


def have_one_shape(mask: Sequence[int], image: Sequence[int]) -> bool:
    """Whether two sizes have the same aspect ratio, but for the rounding or padding that resizing brings."""
    (height, width), (other_height, other_width) = sorted([mask, image], key=min)
    one, other = height * other_width, width * other_height
    return abs(one - other) <= max(other_height, other_width, 0.02 * one)


def about_shapes(mask: Sequence[int], image: Sequence[int]) -> str:
    """For a mask and an image that do not `have_one_shape`."""
    sizes = "is {}×{} and its image is {}×{} (height×width), so the two may not line up".format(*mask, *image)
    if have_one_shape(mask[::-1], image):
        return f"{sizes}. If the mask was drawn without the image's EXIF orientation, pass exif=False"
    return f"{sizes}. They do only if both show the whole scene"
