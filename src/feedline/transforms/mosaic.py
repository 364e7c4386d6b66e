"""Four images in one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.checks import option
from feedline.core.errors import OptionError
from feedline.core.ops import Augmentation, Draws, Span, Window, within
from feedline.core.views import views_of
from feedline.transforms.draws import draw_slices

TILES = 4


@dataclasses.dataclass(frozen=True)
class Mosaic(Augmentation):
    """With probability `p`, joins the sample with three others, which meet with their corners at a random point.

    `center` is that point's range, as fractions of the width and height. Each image is cropped and resized as usual,
    scaled by a factor from `scale`, and cut at the output's edges. All other ops then apply to the result.
    """

    DRAWS: ClassVar[int] = 8
    SPEC_VERSION: ClassVar[int] = 5
    p: float = option(checks.number(0, 1), 1.0)
    center: Span = option(checks.span(0, 1), (0.25, 0.75), kw_only=True)
    scale: Span = option(checks.span(0.01, 100), (0.5, 1.0), kw_only=True)

    def check_spec(self, spec: Any) -> None:
        if sum(isinstance(op, Mosaic) for op in spec.augment) > 1:
            raise OptionError("augment has Mosaic twice. Keep one.")
        views = views_of(spec)
        if spec.size is None and not (spec.fields and views and all(view.size for view in views)):
            raise OptionError("Mosaic needs size=(height, width), which its four images share.")
        if (
            spec.stack > 1
            or spec.transitions
            or spec.windows
            or spec.shuffle_window
            or any(each.clip for each in views)
        ):
            raise OptionError(
                "Mosaic joins single images from anywhere in the source. Leave it out with stack, transitions, "
                "windows, shuffle_window or a Clip."
            )

    def partners(self, draws: NDArray[np.float64]) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """Returns for a batch's draws which samples are mosaics, and the three numbers that pick their others."""
        return draws[:, 0] < self.p, draws[:, 1:TILES]

    def windows(self, tile: int, image: Sequence[int], size: Sequence[int], draws: Draws) -> tuple[Window, Window]:
        """Returns the part of an image that is shown, and where in the output. Tile 0 is the sample's own."""
        corner, scale = (tile + int(draws[4] * TILES)) % TILES, within(self.scale, draws[5])
        (top, height, down, rows), (left, width, across, columns) = (
            _along(image[axis], size[axis], within(self.center, draws[6 + axis]), scale, is_after)
            for axis, is_after in enumerate(divmod(corner, 2))
        )
        return (top, left, height, width), (down, across, rows, columns)


def mosaic_in(augment: Sequence[Augmentation]) -> tuple[Mosaic, slice] | None:
    """Returns the op, with its slice of a sample's draws."""
    return next(((op, own) for op, own in draw_slices(augment) if isinstance(op, Mosaic)), None)


def _along(side: int, output: int, centre: float, scale: float, is_after: int) -> tuple[int, int, int, int]:
    """Returns the start and length on one axis of the image, and those in the output."""
    middle = min(max(1, round(centre * output)), output - 1)
    shown = min(output - middle if is_after else middle, max(1, round(side * scale)))
    taken = min(side, max(1, round(shown / scale)))
    return (0, taken, middle, shown) if is_after else (side - taken, taken, middle - shown, shown)
