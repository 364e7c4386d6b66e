"""A crop of fixed size at a random place, which may reach into padding."""

import dataclasses
from typing import Any, ClassVar

from feedline.core import checks
from feedline.core.checks import option, optional
from feedline.core.errors import OptionError
from feedline.core.ops import Crop, Draws, Window
from feedline.core.views import views_of
from feedline.transforms import fills


def _padding(value: Any) -> tuple[int, ...]:
    sides = list(value) if isinstance(value, list | tuple) else [value]
    if len(sides) in (1, 2, 4) and all(isinstance(side, int) and 0 <= side <= checks.MAX_SIDE for side in sides):
        return tuple(map(int, sides * (4 // len(sides))))
    raise checks.Invalid(
        "a number of pixels for all sides, or (left and right, top and bottom), or (left, top, right, bottom)"
    )


@dataclasses.dataclass(frozen=True)
class RandomCrop(Crop):
    """As torchvision's: pads the image, and cuts out `size` pixels at a random place.

    `size` is by default the stream's. If the two differ, the window is then resized to the stream's.
    """

    DRAWS: ClassVar[int] = 2
    SPEC_VERSION: ClassVar[int] = 5
    size: int | tuple[int, int] | None = option(optional(checks.size), None)
    padding: int | tuple[int, ...] | None = option(optional(_padding), None)
    pad_if_needed: bool = option(checks.flag, False)
    fill: fills.Fill = option(fills.check, 0)
    padding_mode: str = option(checks.one_of("constant", "edge", "reflect", "symmetric"), "constant")

    @property
    def pads(self) -> bool:
        return self.pad_if_needed or (isinstance(self.padding, tuple) and any(self.padding))

    def check_spec(self, spec: Any) -> None:
        if not (self.size or spec.size or (spec.fields and all(view.size for view in views_of(spec)))):
            raise OptionError("RandomCrop needs size=(height, width), which is the size of its window.")
        if self.pads and self in [op for op in spec.augment if isinstance(op, Crop)][1:]:
            raise OptionError("A RandomCrop that pads must be the first crop in augment. Move it, or leave one out.")

    def window(self, rows: int, columns: int, size: tuple[int, int] | None, draws: Draws) -> Window:
        wanted, padding = self.size or size, self.padding or (0, 0, 0, 0)
        assert isinstance(wanted, tuple) and isinstance(padding, tuple)
        (height, width), (left, top, right, bottom) = wanted, padding
        spare_rows, spare_columns = top + rows + bottom - height, left + columns + right - width
        if min(spare_rows, spare_columns) < 0 and not self.pad_if_needed:
            raise OptionError(
                f"RandomCrop cuts out {height}×{width} pixels, and the image has only {spare_rows + height}×"
                f"{spare_columns + width}{' with its padding' * self.pads} (height×width). Pass pad_if_needed=True, "
                "or use RandomResizedCrop."
            )
        return _start(spare_rows, draws[0]) - top, _start(spare_columns, draws[1]) - left, height, width


def _start(spare: int, draw: float) -> int:
    """An image that is too small lies anywhere within the window."""
    return min(spare, 0) + int(draw * (abs(spare) + 1))
