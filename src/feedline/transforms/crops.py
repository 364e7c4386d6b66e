"""Crops only choose the window. The stream's `size` says what it is resized to."""

import dataclasses
import math
from typing import Any, ClassVar

from feedline.core import checks
from feedline.core.checks import option
from feedline.core.errors import OptionError
from feedline.core.ops import Crop, Draws, ResizeAndCrop, Span, Window, log_within, within
from feedline.core.views import views_of

_TRIES = 10


def _centred(rows: int, columns: int, height: float, width: float) -> Window:
    height, width = min(rows, max(1, round(height))), min(columns, max(1, round(width)))
    return (rows - height) // 2, (columns - width) // 2, height, width


@dataclasses.dataclass(frozen=True)
class RandomResizedCrop(Crop):
    """A window of random area and shape, distributed as torchvision's."""

    DRAWS: ClassVar[int] = 2 + 2 * _TRIES
    scale: Span = option(checks.span(0, 1, hint="; the output's size is the stream's size="), (0.08, 1.0))
    ratio: Span = option(checks.span(1e-3, 1e3), (3 / 4, 4 / 3))

    def check_spec(self, spec: Any) -> None:
        if spec.size is None and not (spec.fields and all(view.size for view in views_of(spec))):
            raise OptionError("RandomResizedCrop needs size=(height, width), which its window is resized to.")

    def window(self, rows: int, columns: int, size: tuple[int, int] | None, draws: Draws) -> Window:
        for at in range(2, self.DRAWS, 2):
            area, ratio = rows * columns * within(self.scale, draws[at]), log_within(self.ratio, draws[at + 1])
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= rows and 0 < width <= columns:
                return int(draws[0] * (rows - height + 1)), int(draws[1] * (columns - width + 1)), height, width
        return _centred(rows, columns, columns / self.ratio[0], rows * self.ratio[1])


@dataclasses.dataclass(frozen=True)
class CenterCrop(Crop):
    """The largest central window of the output's shape, shrunk by `fraction`.

    With `size=(224, 224)`, the default is the usual resize to 256 and crop to 224.
    """

    DRAWS: ClassVar[int] = 0
    fraction: float = option(checks.number(1e-3, 1, hint="; the output's size is the stream's size="), 0.875)

    def window(self, rows: int, columns: int, size: tuple[int, int] | None, draws: Draws) -> Window:
        height, width = size or (rows, columns)
        scale = self.fraction * min(rows / height, columns / width)
        return _centred(rows, columns, height * scale, width * scale)

    def after_resizing(self, rows: int, columns: int, size: tuple[int, int]) -> ResizeAndCrop:
        """Returns the same crop in torchvision's and timm's order, in which the whole image is resized first."""
        height, width = (math.floor(side / self.fraction + 1e-9) for side in size)
        if height * columns >= width * rows:
            width = height * columns // rows
        else:
            height = width * rows // columns
        return ResizeAndCrop(height, width, round((height - size[0]) / 2), round((width - size[1]) / 2))
