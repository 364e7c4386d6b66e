"""Random rotation, shift, scale and shear."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.checks import option, optional
from feedline.core.ops import Draws, Image, Matrix, PixelOp, Span, within
from feedline.imaging.opencv import opencv
from feedline.transforms import fills


def _shear(value: Any) -> tuple[float, ...]:
    span = checks.span(-89, 89, around=0, hint=", or two such pairs as four numbers")
    return span(value[:2]) + span(value[2:]) if isinstance(value, list | tuple) and len(value) == 4 else span(value)


@dataclasses.dataclass(frozen=True)
class RandomAffine(PixelOp):
    """As torchvision's, about the centre, but always bilinear.

    `degrees` (clockwise) and `shear` (along x, in degrees) are a range, or x for −x to x. Four shears are a range along
    x and one along y. `translate` is the largest shift as fractions of the width and height. `fill` is the level or
    colour for what comes into view.
    """

    DRAWS: ClassVar[int] = 5
    degrees: float | Span = option(checks.span(-360, 360, around=0), 0)
    translate: Span | None = option(optional(checks.fractions), None)
    scale: Span | None = option(optional(checks.span(1e-3, 1e3)), None)
    shear: float | tuple[float, ...] | None = option(optional(_shear), None)
    fill: fills.Fill = option(fills.check, 0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._shear_y:
            object.__setattr__(self, "DRAWS", 6)
        if self._shear_y or isinstance(self.fill, tuple):
            object.__setattr__(self, "SPEC_VERSION", 5)

    @property
    def _shear_y(self) -> tuple[float, ...]:
        return self.shear[2:] if isinstance(self.shear, tuple) else ()

    def matrix(self, height: int, width: int, draws: Draws) -> Matrix:
        """Returns the affine matrix from a pixel's x and y in the input to its position in the output."""
        turn = math.radians(within(self.degrees, draws[0]))
        reach_x, reach_y = self.translate or (0, 0)
        shift_x, shift_y = round((2 * draws[1] - 1) * reach_x * width), round((2 * draws[2] - 1) * reach_y * height)
        scale = within(self.scale or (1, 1), draws[3])
        slant = math.tan(math.radians(within(self.shear or (0, 0), draws[4])))
        cos, sin = scale * math.cos(turn), scale * math.sin(turn)
        xx, yx = cos, sin
        if self._shear_y:
            rise = math.tan(math.radians(within(self._shear_y, draws[5])))
            xx, yx = cos + sin * rise, sin - cos * rise
        xy, yy = -xx * slant - sin, cos - yx * slant
        x, y = (width - 1) / 2, (height - 1) / 2
        return [[xx, xy, x + shift_x - xx * x - xy * y], [yx, yy, y + shift_y - yx * x - yy * y]]

    def apply(self, image: Image, draws: Draws) -> Image:
        fill = fills.levels(self.fill, image.shape[2])
        return self._warped(image, draws, opencv().INTER_LINEAR, fill).reshape(image.shape)

    def apply_to_mask(self, mask: NDArray[Any], draws: Draws, fill: int) -> NDArray[Any]:
        return self._warped(mask, draws, opencv().INTER_NEAREST, (fill,) * 4)

    def apply_to_values(self, bands: NDArray[np.float32], draws: Draws) -> NDArray[np.float32]:
        from feedline.imaging.resizing import in_groups  # Imported here, since a trainer must not import Numba.

        fill = (self.fill if isinstance(self.fill, int) else 0,) * 4
        return in_groups(lambda group: self._warped(group, draws, opencv().INTER_LINEAR, fill), bands)

    def _warped(self, array: NDArray[Any], draws: Draws, interpolation: int, fill: tuple[int, ...]) -> NDArray[Any]:
        height, width = array.shape[:2]
        matrix = np.array(self.matrix(height, width, draws))
        return np.asarray(opencv().warpAffine(array, matrix, (width, height), flags=interpolation, borderValue=fill))
