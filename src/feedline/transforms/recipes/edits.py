"""The steps for torchvision's stages whose results on a PIL image none of our own ops gives."""

import dataclasses
from typing import ClassVar

import numpy as np

from feedline.core.ops import Draws, Image
from feedline.imaging import warping
from feedline.imaging.kernels import BRIGHTNESS, CONTRAST, HUE, SATURATION
from feedline.transforms.affine import RandomAffine
from feedline.transforms.auto_augment import RandAugment, TrivialAugmentWide
from feedline.transforms.fills import Fill
from feedline.transforms.jitter import ColorJitter


@dataclasses.dataclass(frozen=True)
class Jitter:
    """`ColorJitter` with Pillow's arithmetic, which rounds down and turns hues in whole steps."""

    op: ColorJitter

    @property
    def DRAWS(self) -> int:
        return self.op.DRAWS

    def apply(self, image: Image, draws: Draws) -> Image:
        from feedline.imaging import photometric  # Imported here, since a trainer must not load kernels.

        changes = {BRIGHTNESS: photometric.brightness, CONTRAST: photometric.contrast, SATURATION: photometric.color}
        for kind, amount in self.op.changes(draws):
            image = _turned(image, amount) if kind == HUE else changes[kind](image, amount)
        return image


def _turned(image: Image, turn: float) -> Image:
    from feedline.imaging.precompiled import hue

    out = np.empty_like(image)
    hue.turn(image.ravel(), int(turn * 255), out.ravel())
    return out


@dataclasses.dataclass(frozen=True)
class Affine:
    """`RandomAffine` with Pillow's interpolations."""

    op: RandomAffine
    interpolation: str
    fill: Fill

    @property
    def DRAWS(self) -> int:
        return self.op.DRAWS

    def apply(self, image: Image, draws: Draws) -> Image:
        (a, b, c), (d, e, f) = self.op.matrix(image.shape[0], image.shape[1], draws)
        c, f, area = c + (1 - a - b) / 2, f + (1 - d - e) / 2, a * e - b * d  # Pillow counts from a pixel's corner.
        inverse = e / area, -b / area, (b * f - e * c) / area, -d / area, a / area, (d * c - a * f) / area
        return warping.affine(image, inverse, self.interpolation, self.fill)


class RandAugmentV1(RandAugment):
    _WHITE = 255


class TrivialAugmentWideV1(TrivialAugmentWide):
    _WHITE = 255


@dataclasses.dataclass(frozen=True)
class Solarize:
    DRAWS: ClassVar[int] = 0
    threshold: float

    def apply(self, image: Image, draws: Draws) -> Image:
        from feedline.imaging import photometric

        return photometric.solarize(image, self.threshold)
