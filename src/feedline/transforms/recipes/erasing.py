"""torchvision's and timm's `RandomErasing`, on uint8 pixels or on the finished floats."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Draws, Image, Window
from feedline.imaging import noise
from feedline.transforms.erasing import NUMBERS, RandomErasing

MeanAndStd = tuple[tuple[float, ...], tuple[float, ...]]
Rectangle = tuple[Window, int]
"""A window, and the seed of its noise."""


@dataclasses.dataclass(frozen=True)
class Erasing:
    """Erases as `op` does, but a random number of rectangles, which share the area that one would have."""

    op: RandomErasing
    counts: tuple[int, int] = (1, 1)
    is_one_colour: bool = False
    """Whether noise is drawn for each rectangle, and not for each pixel."""
    mean_and_std: MeanAndStd | None = None
    """The normalization that comes after the erasing, and so changes its values."""

    @functools.cached_property
    def DRAWS(self) -> int:
        return 2 + self.counts[1] * NUMBERS

    @functools.cached_property
    def _by_count(self) -> list[tuple[int, RandomErasing]]:
        (low, high), counts = self.op.scale, range(self.counts[0], self.counts[1] + 1)
        return [(count, dataclasses.replace(self.op, p=1, scale=(low / count, high / count))) for count in counts]

    def rectangles(self, height: int, width: int, draws: Draws) -> Iterator[Rectangle]:
        if draws[0] < self.op.p:
            count, op = self._by_count[int(draws[1] * len(self._by_count))]
            for at in range(2, 2 + count * NUMBERS, NUMBERS):
                if window := op.window(height, width, draws[at:]):
                    yield window, int(draws[at] * 2**53)  # With a `p` of 1, that draw has decided nothing.

    def erase(self, planes: NDArray[Any], rectangle: Rectangle) -> None:
        (top, left, rows, columns), seed = rectangle
        if isinstance(self.op.value, tuple):
            values = _per_channel(self.op.value)
        else:
            values = noise.normal(seed, (3, 1, 1) if self.is_one_colour else (3, rows, columns))
        if self.mean_and_std:
            values = (values - _per_channel(self.mean_and_std[0])) / _per_channel(self.mean_and_std[1])
        # torch casts to uint8 through a wider integer, so that negative noise wraps around.
        planes[:, top : top + rows, left : left + columns] = values.astype(int) if planes.dtype == np.uint8 else values

    def apply(self, image: Image, draws: Draws) -> Image:
        for rectangle in self.rectangles(image.shape[0], image.shape[1], draws):
            self.erase(image.transpose(2, 0, 1), rectangle)
        return image


def _per_channel(values: tuple[float, ...]) -> NDArray[np.float32]:
    return np.array(values, np.float32).reshape(-1, 1, 1)
