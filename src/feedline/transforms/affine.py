"""Random rotation, shift, scale and shear."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.checks import option, optional
from feedline.core.ops import Draws, Image, PixelOp, Span, within
from feedline.imaging.opencv import opencv


@dataclasses.dataclass(frozen=True)
class RandomAffine(PixelOp):
    """As torchvision's, about the centre, but always bilinear.

    `degrees` (clockwise) and `shear` (along x, in degrees) are a range, or x for −x to x. `translate` is the largest
    shift as fractions of the width and height. `fill` is the pixel value for what comes into view.
    """

    DRAWS: ClassVar[int] = 5
    degrees: float | Span = option(checks.span(-360, 360, around=0), 0)
    translate: Span | None = option(optional(checks.fractions), None)
    scale: Span | None = option(optional(checks.span(1e-3, 1e3)), None)
    shear: float | Span | None = option(optional(checks.span(-89, 89, around=0)), None)
    fill: int = option(checks.whole(0, 255), 0, kw_only=True)

    def matrix(self, height: int, width: int, draws: Draws) -> list[list[float]]:
        """Returns the affine matrix from a pixel's x and y in the input to its position in the output."""
        turn = math.radians(within(self.degrees, draws[0]))
        reach_x, reach_y = self.translate or (0, 0)
        shift_x, shift_y = round((2 * draws[1] - 1) * reach_x * width), round((2 * draws[2] - 1) * reach_y * height)
        scale = within(self.scale or (1, 1), draws[3])
        slant = math.tan(math.radians(within(self.shear or (0, 0), draws[4])))
        cos, sin = scale * math.cos(turn), scale * math.sin(turn)
        xx, xy, yx, yy = cos, -cos * slant - sin, sin, cos - sin * slant
        x, y = (width - 1) / 2, (height - 1) / 2
        return [[xx, xy, x + shift_x - xx * x - xy * y], [yx, yy, y + shift_y - yx * x - yy * y]]

    def apply(self, image: Image, draws: Draws) -> Image:
        return self._warped(image, draws, opencv().INTER_LINEAR, self.fill).reshape(image.shape)

    def apply_to_mask(self, mask: NDArray[Any], draws: Draws, fill: int) -> NDArray[Any]:
        return self._warped(mask, draws, opencv().INTER_NEAREST, fill)

    def apply_to_values(self, bands: NDArray[np.float32], draws: Draws) -> NDArray[np.float32]:
        from feedline.imaging.resizing import in_groups  # Imported here, since a trainer must not import Numba.

        return in_groups(lambda group: self._warped(group, draws, opencv().INTER_LINEAR, self.fill), bands)

    def _warped(self, array: NDArray[Any], draws: Draws, interpolation: int, fill: int) -> NDArray[Any]:
        height, width = array.shape[:2]
        matrix = np.array(self.matrix(height, width, draws))
        return np.asarray(
            opencv().warpAffine(array, matrix, (width, height), flags=interpolation, borderValue=(fill,) * 4)
        )
