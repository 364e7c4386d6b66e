"""timm's RandAugment and AutoAugment as plain data. Their ops and magnitudes are not torchvision's."""

import bisect
import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Callable
from typing import ClassVar

from feedline.core.ops import Draws, Image, within
from feedline.imaging import warping
from feedline.imaging.box_blur import box_blurred
from feedline.transforms.fills import Fill

_NORMAL = statistics.NormalDist()

SCALES: dict[str, Callable[..., float]] = {
    "rotate": lambda level, sign: sign * level * 30,
    "shear": lambda level, sign: sign * level * 0.3,
    "translate_abs": lambda level, sign, pixels: sign * level * pixels,
    "translate_rel": lambda level, sign, share: sign * level * share,
    "enhance": lambda level, _: level * 1.8 + 0.1,
    "enhance_increasing": lambda level, sign: max(0.1, 1 + sign * level * 0.9),
    "minmax": lambda level, _, low, high: max(low, min(high, low + (high - low) * level)),
    "posterize": lambda level, _: int(level * 4),
    "posterize_increasing": lambda level, _: 4 - int(level * 4),
    "posterize_original": lambda level, _: 4 + int(level * 4),
    "solarize": lambda level, _: min(256, int(level * 256)),
    "solarize_increasing": lambda level, _: max(0, 256 - int(level * 256)),
    "solarize_add": lambda level, _: min(128, int(level * 110)),
}
"""From a tenth of a magnitude, a random sign and an op's `settings` to its amount."""
WARPS: dict[str, Callable[[float, int, int], warping.Inverse]] = {
    "rotate": warping.rotation,
    "shear_x": lambda amount, *_: (1, amount, 0, 0, 1, 0),
    "shear_y": lambda amount, *_: (1, 0, 0, amount, 1, 0),
    "translate_x_abs": lambda amount, *_: (1, 0, amount, 0, 1, 0),
    "translate_y_abs": lambda amount, *_: (1, 0, 0, 0, 1, amount),
    "translate_x_rel": lambda amount, _, width: (1, 0, amount * width, 0, 1, 0),
    "translate_y_rel": lambda amount, height, _: (1, 0, 0, 0, 1, amount * height),
}
"""By the name of timm's function, as are the next two."""
WITHOUT_AMOUNT = {"auto_contrast": "autocontrast", "equalize": "equalize", "invert": "invert"}
WITH_AMOUNT = {
    *("brightness", "color", "contrast", "sharpness", "solarize", "solarize_add"),
    *("posterize", "desaturate", "gaussian_blur", "gaussian_blur_rand"),
}


@dataclasses.dataclass(frozen=True)
class Op:
    """One of timm's `AugmentOp`s."""

    DRAWS: ClassVar[int] = 4
    function: str
    scale: str | None
    settings: tuple[float, ...]
    p: float
    magnitude: float
    deviation: float
    """That of the magnitude's normal distribution. If it is infinite, the magnitude is uniform from 0."""
    most: float
    interpolations: tuple[str, ...]
    fill: Fill

    def drawn_magnitude(self, draw: float) -> float:
        if self.deviation == math.inf:
            return min(self.magnitude * draw, self.most)
        return max(0.0, min(self.magnitude + self.deviation * _NORMAL.inv_cdf(draw or 0.5), self.most))

    def amount(self, magnitude: float, sign: int) -> float:
        return SCALES[self.scale](magnitude / 10, sign, *self.settings) if self.scale else 0.0

    def apply(self, image: Image, draws: Draws) -> Image:
        from feedline.imaging import photometric  # Imported here, since a trainer must not load kernels.

        if draws[0] >= self.p:
            return image
        amount = self.amount(self.drawn_magnitude(draws[1]), -1 if draws[2] > 0.5 else 1)
        if warp := WARPS.get(self.function):
            interpolation = self.interpolations[int(draws[3] * len(self.interpolations))]
            return warping.affine(image, warp(amount, *image.shape[:2]), interpolation, self.fill)
        match self.function:
            case "posterize":
                image = photometric.posterize(image, max(0, int(amount)))
            case "desaturate":
                image = photometric.color(image, min(1.0, max(0.0, 1 - amount)))
            case "gaussian_blur":
                image = box_blurred(image, amount)
            case "gaussian_blur_rand":
                image = box_blurred(image, within((0.1, 2 * amount), draws[3]))
            case name if name in WITH_AMOUNT:
                image = getattr(photometric, name)(image, amount)
            case name:
                image = getattr(photometric, WITHOUT_AMOUNT[name])(image)
        return image


@dataclasses.dataclass(frozen=True)
class RandAugment:
    ops: tuple[Op, ...]
    layers: int
    weights: tuple[float, ...] | None
    """With these, no op is chosen twice."""

    @functools.cached_property
    def DRAWS(self) -> int:
        return self.layers * (1 + Op.DRAWS)

    def chosen(self, draws: Draws) -> list[Op]:
        if self.weights is None:
            return [self.ops[int(draw * len(self.ops))] for draw in draws[: self.layers]]
        left, found = [(op, weight) for op, weight in zip(self.ops, self.weights, strict=True) if weight], []
        for draw in draws[: self.layers]:
            ends = list(itertools.accumulate(weight for _, weight in left))
            found.append(left.pop(bisect.bisect(ends[:-1], draw * ends[-1]))[0])
        return found

    def apply(self, image: Image, draws: Draws) -> Image:
        return _in_turn(self.chosen(draws), image, draws[self.layers :])


@dataclasses.dataclass(frozen=True)
class AutoAugment:
    policy: tuple[tuple[Op, ...], ...]

    @functools.cached_property
    def DRAWS(self) -> int:
        return 1 + max(map(len, self.policy)) * Op.DRAWS

    def apply(self, image: Image, draws: Draws) -> Image:
        return _in_turn(list(self.policy[int(draws[0] * len(self.policy))]), image, draws[1:])


def _in_turn(ops: list[Op], image: Image, draws: Draws) -> Image:
    for number, op in enumerate(ops):
        image = op.apply(image, draws[number * Op.DRAWS :])
    return image
