"""Random rotation, shift, scale and shear."""

import dataclasses
import math
from typing import ClassVar

from feedline.core import checks
from feedline.core.augment.base import Augmentation, Draws, Span, within
from feedline.core.checks import option, optional


@dataclasses.dataclass(frozen=True)
class RandomAffine(Augmentation):
    """As torchvision's, about the centre, but always bilinear.

    `degrees` (clockwise) and `shear` (along x, in degrees) are a range, or x for −x to x. `translate` is the largest
    shift as fractions of the width and height. `fill` is the level of what comes into view.
    """

    DRAWS: ClassVar[int] = 5
    degrees: float | Span = option(checks.span(-360, 360, around=0), 0)
    translate: Span | None = option(optional(checks.fractions), None)
    scale: Span | None = option(optional(checks.span(1e-3, 1e3)), None)
    shear: float | Span | None = option(optional(checks.span(-89, 89, around=0)), None)
    fill: int = option(checks.whole(0, 255), 0, kw_only=True)

    def matrix(self, height: int, width: int, draws: Draws) -> list[list[float]]:
        """From a pixel's x and y to where it goes."""
        turn = math.radians(within(self.degrees, draws[0]))
        reach_x, reach_y = self.translate or (0, 0)
        shift_x, shift_y = round((2 * draws[1] - 1) * reach_x * width), round((2 * draws[2] - 1) * reach_y * height)
        scale = within(self.scale or (1, 1), draws[3])
        slant = math.tan(math.radians(within(self.shear or (0, 0), draws[4])))
        cos, sin = scale * math.cos(turn), scale * math.sin(turn)
        xx, xy, yx, yy = cos, -cos * slant - sin, sin, cos - sin * slant
        x, y = (width - 1) / 2, (height - 1) / 2
        return [[xx, xy, x + shift_x - xx * x - xy * y], [yx, yy, y + shift_y - yx * x - yy * y]]
