"""A file's samples as a decoder gives them, and the 8-bit RGB picture that they stand for."""

import enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.core.ops import Image
from feedline.imaging.opencv import MAX_PIXELS, opencv

CUT_SHORT = "is cut short"
FULL_RANGE = 'fields={"image": feedline.Image(column, full_range=True)}'
_MAX_SAMPLES = 4 * MAX_PIXELS


class Use(enum.Enum):
    """What a file is decoded for."""

    PICTURE = enum.auto()
    """The decoder may go straight to 8-bit RGB."""
    MASK = enum.auto()
    """The stored values, with a palette's indexes."""
    VALUES = enum.auto()
    """The stored values, with a palette's colours."""


class Raster(NamedTuple):
    samples: NDArray[Any]
    """Height × width × bands, not yet turned upright. It may be a read-only view of the file's bytes."""
    has_alpha: bool = False
    """Whether the last band is opacity."""
    white: int | None = None
    """The value of full brightness, if that is not the largest of the samples' type."""
    orientation: int = 1
    is_reduced: bool = False
    """Whether the decoder may have dropped alpha or low bits, which it does only for `Use.PICTURE`."""

    @property
    def colours(self) -> NDArray[Any]:
        return self.samples[:, :, :-1] if self.has_alpha else self.samples

    @property
    def is_only_in_alpha(self) -> bool:
        return self.has_alpha and not is_uniform(self.samples[:, :, -1:]) and is_uniform(self.colours)


class NoPicture(BadSample):
    """A valid file whose samples have no meaning as 8-bit RGB."""

    def __init__(self, raster: Raster) -> None:
        otherwise = ", or convert it to uint8" if raster.samples.shape[2] in (1, 3) else ""
        super().__init__(
            f"has {described(raster.samples)}, which is not supported as an 8-bit RGB picture. To get its values, "
            f"pass {FULL_RANGE}{otherwise}"
        )


def described(samples: NDArray[Any]) -> str:
    return f"{samples.shape[2]:,} band{'s' * (samples.shape[2] > 1)} of {samples.dtype.name}"


def is_uniform(samples: NDArray[Any]) -> bool:
    return bool((samples[0] == samples[0, 0]).all() and (samples == samples[0]).all())


def check_size(height: int, width: int, bands: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise BadSample(f"is too large: its {width:,}×{height:,} pixels are over the limit of {MAX_PIXELS:,}")
    if height * width * bands > _MAX_SAMPLES:
        raise BadSample(
            f"is too large: its {bands:,} bands of {width:,}×{height:,} are over the limit of {_MAX_SAMPLES:,} values"
        )


def undecodable(kind: str, cause: object) -> BadSample:
    """For a library's failure, which does not tell a broken file from a valid one that it lacks the code for."""
    cause = " ".join(str(cause).split())[:150].rstrip(".") or type(cause).__name__
    return BadSample(f"is {kind}, and is cut short or uses a feature that is not supported ({cause})")


def as_rgb(raster: Raster) -> Image:
    """Returns contiguous, writable pixels. Grey is repeated, and a fourth band is dropped."""
    samples = raster.samples
    if samples.dtype.kind != "u" or samples.itemsize > 2 or samples.shape[2] - raster.has_alpha not in (1, 3, 4):
        raise NoPicture(raster)
    levels = _as_levels(samples, raster.white)
    if levels.shape[2] == 3:
        return levels if levels.flags.writeable and levels.flags.c_contiguous else levels.copy()
    cv2 = opencv()
    if levels.shape[2] < 3:
        return np.asarray(cv2.cvtColor(levels[:, :, 0], cv2.COLOR_GRAY2RGB))
    return np.asarray(cv2.cvtColor(levels[:, :, :4], cv2.COLOR_RGBA2RGB))


def _as_levels(samples: NDArray[Any], white: int | None) -> Image:
    """Samples that fill 16 bits keep their high byte. Any other range is spread over 0 to 255, rounded as by Pillow."""
    if white in (None, 256**samples.itemsize - 1):
        return samples if samples.itemsize == 1 else (samples >> 8).astype(np.uint8)
    assert white is not None
    shares = np.arange(white + 1) / white
    levels = np.rint(shares * 65535) // 256 if white > 255 and samples.shape[2] < 3 else np.rint(shares * 255)
    return np.asarray(levels.astype(np.uint8).take(samples, mode="clip"))


def upright(image: Image, orientation: int) -> Image:
    """Applies an EXIF orientation to RGB pixels, perhaps in place."""
    if orientation == 1:
        return image
    cv2 = opencv()
    if orientation >= 5:
        image = cv2.transpose(image)
    axis = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    turned: Image = image if axis is None else cv2.flip(image, axis, dst=image)
    return turned


def upright_view(samples: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Like `upright`, for any type and number of bands."""
    samples = samples.swapaxes(0, 1) if orientation >= 5 else samples
    return samples[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
