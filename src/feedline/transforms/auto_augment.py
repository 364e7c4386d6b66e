"""RandAugment and TrivialAugmentWide, with torchvision's changes and magnitudes, and its results on PIL images."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.checks import option, whole
from feedline.core.errors import OptionError
from feedline.core.ops import Draws, Image, Matrix, PixelOp
from feedline.imaging import warping
from feedline.transforms import fills

_WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")
CHANGES = ("Identity", *_WARPS, *_ENHANCEMENTS, "Posterize", "Solarize", "AutoContrast", "Equalize")
_PILLOWS_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class Limits(NamedTuple):
    """The size of each change at the highest magnitude."""

    shear: float
    shift_x: float
    shift_y: float
    degrees: float
    enhancement: float
    dropped_bits: int


def _interpolation(value: Any) -> str:
    """Also accepts torchvision's `InterpolationMode` and Pillow's constants."""
    value = getattr(value, "value", value)
    return checks.one_of(*_PILLOWS_FILTERS.values())(_PILLOWS_FILTERS.get(value) if type(value) is int else value)


@functools.lru_cache(4096)
def _binned(first: float, last: float, bins: int, at: int) -> float:
    """Returns entry `at` of an evenly spaced float32 range. It counts from the nearer end, as torch's `linspace` does,
    because the last bit decides a threshold or a whole pixel.
    """
    start, end = np.float32(first), np.float32(last)
    step = float((end - start) / np.float32(bins - 1))
    return float(np.float32(float(start) + step * at if at < bins // 2 else float(end) - step * (bins - 1 - at)))


def _inverse(name: str, amount: float, height: int, width: int) -> warping.Inverse:
    if name == "Rotate":
        return warping.rotation(amount, height, width)
    shear_x, shear_y, shift_x, shift_y = (amount * (name == each) for each in _WARPS[:4])
    return 1, shear_x, -int(shift_x), shear_y, 1, -int(shift_y)


@dataclasses.dataclass(frozen=True)
class _AutoAugment(PixelOp):
    SPEC_VERSION: ClassVar[int] = 5
    _WHITE: ClassVar[int] = 1
    """The scale of Solarize's thresholds. It decides their rounding, and so whether a level at one is inverted."""

    def _choices(self, draws: Draws) -> Iterator[tuple[float, int, float]]:
        """Yields for each change the draw that chooses it, its magnitude, and the draw for its sign."""
        raise NotImplementedError

    def _limits(self, height: int, width: int) -> Limits:
        raise NotImplementedError

    def changes(self: Any, height: int, width: int, draws: Draws) -> Iterator[tuple[str, float]]:
        """Yields the name and the amount of each change, in order and in torchvision's units."""
        limits, bins = self._limits(height, width), self.num_magnitude_bins
        largest = dict(zip(_WARPS, (limits.shear, *limits[:4]), strict=True))
        for choice, magnitude, sign in self._choices(draws):
            name = CHANGES[int(choice * len(CHANGES))]
            if name in _WARPS or name in _ENHANCEMENTS:
                amount = _binned(0, largest.get(name, limits.enhancement), bins, magnitude)
                yield name, -amount if sign < 0.5 else amount
            elif name == "Posterize":
                yield name, round(8 - magnitude / ((bins - 1) / limits.dropped_bits))
            else:
                yield name, _binned(self._WHITE, 0, bins, magnitude) if name == "Solarize" else 0

    def _inverses(self, height: int, width: int, draws: Draws) -> list[warping.Inverse]:
        changes = self.changes(height, width, draws)
        return [_inverse(name, amount, height, width) for name, amount in changes if name in _WARPS]

    def apply(self: Any, image: Image, draws: Draws) -> Image:
        from feedline.imaging import photometric

        height, width, channels = image.shape
        for name, amount in self.changes(height, width, draws):
            if name in _WARPS:
                fill = fills.levels(self.fill, channels)
                image = warping.affine(image, _inverse(name, amount, height, width), self.interpolation, fill)
            elif name in _ENHANCEMENTS:
                image = getattr(photometric, name.lower())(image, 1 + amount)
            elif name == "Posterize":
                image = photometric.posterize(image, amount)
            elif name == "Solarize":
                image = photometric.solarize(image, 255 / self._WHITE * amount)
            elif name != "Identity":
                image = getattr(photometric, name.lower())(image)
        return image

    def matrix(self, height: int, width: int, draws: Draws) -> Matrix | None:
        if not (inverses := self._inverses(height, width, draws)):
            return None
        matrix: Matrix = np.linalg.inv(functools.reduce(np.matmul, map(warping.between_centres, inverses)))[:2].tolist()
        return matrix

    def matrices(self, height: int, width: int, draws: Draws) -> list[Matrix]:
        inverses = map(warping.between_centres, self._inverses(height, width, draws))
        return [np.linalg.inv(inverse)[:2].tolist() for inverse in inverses]

    def apply_to_mask(self, mask: NDArray[Any], draws: Draws, fill: int) -> NDArray[Any]:
        for inverse in self._inverses(mask.shape[0], mask.shape[1], draws):
            mask = warping.nearest(mask, inverse, fill)
        return mask

    def apply_to_values(self: Any, bands: NDArray[np.float32], draws: Draws) -> NDArray[np.float32]:
        for inverse in self._inverses(bands.shape[0], bands.shape[1], draws):
            bands = warping.affine_bands(bands, inverse, self.interpolation)
        return bands


@dataclasses.dataclass(frozen=True)
class RandAugment(_AutoAugment):
    """As torchvision's: `num_ops` changes of colour or geometry, chosen at random, all of one `magnitude`.

    `magnitude` runs from 0 to `num_magnitude_bins` − 1. `fill` is the level or colour for what comes into view.
    """

    num_ops: int = option(whole(0, 100), 2)
    magnitude: int = option(whole(0), 9)
    num_magnitude_bins: int = option(whole(2, 10_000), 31)
    interpolation: str = option(_interpolation, "nearest")
    fill: fills.Fill | None = option(fills.check, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "DRAWS", 2 * self.num_ops)
        if self.magnitude >= self.num_magnitude_bins:
            raise OptionError(
                f"RandAugment's magnitude must be below num_magnitude_bins, which is {self.num_magnitude_bins}; got "
                f"{self.magnitude}."
            )

    def _choices(self, draws: Draws) -> Iterator[tuple[float, int, float]]:
        return ((draws[at], self.magnitude, draws[at + 1]) for at in range(0, self.DRAWS, 2))

    def _limits(self, height: int, width: int) -> Limits:
        return Limits(0.3, 150 / 331 * width, 150 / 331 * height, 30, 0.9, 4)


@dataclasses.dataclass(frozen=True)
class TrivialAugmentWide(_AutoAugment):
    """As torchvision's: one change of colour or geometry, chosen at random, with a random magnitude."""

    DRAWS: ClassVar[int] = 3
    num_magnitude_bins: int = option(whole(2, 10_000), 31)
    interpolation: str = option(_interpolation, "nearest")
    fill: fills.Fill | None = option(fills.check, None)

    def _choices(self, draws: Draws) -> Iterator[tuple[float, int, float]]:
        yield draws[0], int(draws[1] * self.num_magnitude_bins), draws[2]

    def _limits(self, height: int, width: int) -> Limits:
        return Limits(0.99, 32, 32, 135, 0.99, 6)
