"""The imitation recipe's own augmentations. They are private to `feedline.compat.batch_generator`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.errors import OptionError
from feedline.core.ops import Image, StackOp
from feedline.core.views import views_of
from feedline.transforms.flip import HorizontalFlip

_BRIGHTNESS, _TURN, _SCALE, _PIXELS = 0.1, math.radians(1), 0.01, 1.0


@dataclasses.dataclass(frozen=True)
class MirrorCopies(HorizontalFlip):
    """Flips every second occurrence of a row in the subset, not at random. `rows` is the source's length."""

    rows: int = checks.option(checks.whole(1), 1)

    def adjust_draws(self, draws: NDArray[np.float64], keys: NDArray[np.int64]) -> None:
        draws[:, 0] = 1 - keys // self.rows % 2


@dataclasses.dataclass(frozen=True)
class Wobble(StackOp):
    """A slight change of perspective and brightness. It comes last, on a whole stack, and does not round or clip."""

    DRAWS: ClassVar[int] = 13

    def check_spec(self, spec: Any) -> None:
        is_fit = (spec.layout, spec.dtype, spec.pad, spec.transform) == ("CHW", "float32", "first", None)
        is_fit &= spec.normalize is not None and not spec.windows and not any(view.mask for view in views_of(spec))
        if self in spec.augment[: -1 if is_fit else None]:
            raise OptionError("This spec has an augmentation that only feedline.compat.batch_generator can use.")

    def write(
        self, pixels: Image, starts: NDArray[np.int64], size: Sequence[int], draws: Any, scaling: Any, out: NDArray[Any]
    ) -> None:
        from feedline.imaging.precompiled import warp

        (height, width), (centre, spread) = size, scaling
        warps, margin = self.warps(height, width, draws).ravel(), self.reach(height, width)
        warp.warp_stacks(pixels, starts, height, width, margin, warps, centre, spread, out.ravel().view(np.uint8))

    @staticmethod
    def reach(height: int, width: int) -> int:
        """Returns an upper bound on how far the warp moves any pixel."""
        return math.ceil((_TURN + _SCALE) * math.hypot(height, width) / 2 + 4 * _PIXELS)

    @staticmethod
    def warps(height: int, width: int, draws: NDArray[Any]) -> NDArray[np.float32]:
        """Returns, for each row of draws, the first eight entries of the homography from an output's x and y to its
        position in the input, followed by the brightness to add.
        """
        signed, sides = 2 * draws - 1, np.array([max(1, width - 1), max(1, height - 1)])
        centre, corners = complex(*sides) / 2, np.array([0, 1, 1, 0]) * sides[0] + np.array([0, 0, 1j, 1j]) * sides[1]
        turned = (corners - centre) * (1 + _SCALE * signed[:, 1:2]) * np.exp(1j * _TURN * signed[:, 2:3])
        moves = _PIXELS * (signed[:, 3::2] + 1j * signed[:, 4::2])
        p0, p1, p2, p3 = (centre + turned + moves[:, :1] + moves[:, 1:]).T

        def cross(a: Any, b: Any) -> Any:
            return a.real * b.imag - a.imag * b.real

        # The projection of the unit square onto four points has this closed form.
        skew, across, down = p0 - p1 + p2 - p3, p1 - p2, p3 - p2
        g, h = cross(skew, down) / cross(across, down), cross(across, skew) / cross(across, down)
        by_x, by_y = (p1 - p0 + g * p1) / sides[0], (p3 - p0 + h * p3) / sides[1]
        entries = by_x.real, by_y.real, p0.real, by_x.imag, by_y.imag, p0.imag, g / sides[0], h / sides[1]
        return np.stack([*entries, _BRIGHTNESS * signed[:, 0]], 1).astype(np.float32)
