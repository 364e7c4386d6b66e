"""Random changes of colour."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

from feedline.core import checks
from feedline.core.checks import option
from feedline.core.ops import Draws, Image, PixelOp, Span, within
from feedline.imaging.kernels import HUE


def _amount(low: float, high: float, around: float) -> Callable[[Any], Span]:
    check = checks.span(low, high, around)
    return lambda value: check(0 if value is None else value)


_factor = _amount(0, 100, around=1)


@dataclasses.dataclass(frozen=True)
class ColorJitter(PixelOp):
    """As torchvision's: four changes in random order, each by a random amount.

    A number x stands for factors from 1 − x to 1 + x, or for hue a turn from −x to x. A pair gives the range,
    and None is no change.
    """

    DRAWS: ClassVar[int] = 8
    brightness: float | Span | None = option(_factor, 0)
    contrast: float | Span | None = option(_factor, 0)
    saturation: float | Span | None = option(_factor, 0)
    hue: float | Span | None = option(_amount(-0.5, 0.5, around=0), 0)

    def changes(self, draws: Draws) -> list[tuple[int, float]]:
        """Returns each change that has an effect, with its amount, in the order in which to apply them."""
        spans = self.brightness, self.contrast, self.saturation, self.hue
        changes = [(kind, within(spans[kind], draws[kind])) for kind in sorted(range(4), key=draws[4:].__getitem__)]
        return [(kind, amount) for kind, amount in changes if amount != (0 if kind == HUE else 1)]

    def apply(self, image: Image, draws: Draws) -> Image:
        from feedline.imaging.precompiled import color_jitter

        for kind, amount in self.changes(draws):
            color_jitter.change_colors(image.ravel(), image.shape[2], kind, amount)
        return image
