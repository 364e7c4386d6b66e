"""Random erasing of a rectangle."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.checks import option
from feedline.core.errors import OptionError
from feedline.core.ops import BatchOp, Draws, Span, Window, log_within, within
from feedline.core.spec import channels
from feedline.imaging import noise

_TRIES = 10
NUMBERS = 4 + 2 * _TRIES
"""How many random numbers `RandomErasing.erase` needs."""


def _value(value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str) and value == "random":
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    if len(parts) not in (1, 3):
        raise checks.Invalid('a number, one for each of three channels, or "random"')
    return tuple(map(checks.number(-1e4, 1e4, hint=', three of them, or "random"'), parts))


@dataclasses.dataclass(frozen=True)
class RandomErasing(BatchOp):
    """As torchvision's after `Normalize`: with probability `p`, sets a random rectangle of the output to `value`.

    `scale` is its share of the area, and `ratio` its height over its width. "random" is standard normal noise. With
    `normalize=None`, `value` is a level, and "random" is uniform noise. `inplace` has no effect.
    """

    p: float = option(checks.number(0, 1), 0.5)
    scale: Span = option(checks.span(0, 1), (0.02, 0.33))
    ratio: Span = option(checks.span(1e-3, 1e3), (0.3, 3.3))
    value: float | str | tuple[float, ...] = option(_value, 0)
    inplace: bool = option(checks.flag, False)

    def check_spec(self, spec: Any) -> None:
        if isinstance(self.value, tuple) and len(self.value) > channels(spec) and spec.transform is None:
            raise OptionError(f'RandomErasing has three values, and color="{spec.color}" gives one channel. Pass one.')
        if spec.pad == "zeros" and (spec.stack > 1 or spec.windows) and self.value != (0,):
            raise OptionError('RandomErasing would write into the frames of pad="zeros". Leave its value at 0.')

    def window(self, height: int, width: int, draws: Draws) -> Window | None:
        for at in range(4, NUMBERS, 2) if draws[0] < self.p else ():
            area, ratio = height * width * within(self.scale, draws[at]), log_within(self.ratio, draws[at + 1])
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                return int(draws[1] * (height - rows + 1)), int(draws[2] * (width - columns + 1)), rows, columns
        return None

    def erase(self, planes: NDArray[Any], draws: Draws) -> None:
        """Changes one sample in place. Its last axes are channels, height and width, and any before are frames."""
        if (window := self.window(planes.shape[-2], planes.shape[-1], draws)) is None:
            return
        top, left, rows, columns = window
        part, is_uint8 = planes[..., top : top + rows, left : left + columns], planes.dtype == np.uint8
        if not isinstance(self.value, tuple):
            part[...] = (noise.uniform if is_uint8 else noise.normal)(int(draws[3] * 2**53), part.shape[-3:])
            return
        if part.shape[-3] % len(self.value):
            raise OptionError(f"RandomErasing has three values, and the image has {part.shape[-3]} channels. Pass one.")
        for channel, value in enumerate(self.value):  # A stack repeats its frames' channels.
            part[..., channel :: len(self.value), :, :] = min(max(round(value), 0), 255) if is_uint8 else value
