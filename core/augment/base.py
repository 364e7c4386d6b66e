"""What all augmentations share."""

import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar

from feedline.core import checks

Draws = Sequence[float]
"""An augmentation's own random numbers for one sample, each from 0 up to 1."""
Span = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    DRAWS: ClassVar[int]
    """How many numbers it takes for each sample."""

    def __post_init__(self) -> None:
        checks.standardize(self, prefix=f"{type(self).__name__}'s ")


def within(span: float | Span, draw: float) -> float:
    assert isinstance(span, tuple), "the checks turn every span into a pair"
    return span[0] + (span[1] - span[0]) * draw


def log_within(span: Span, draw: float) -> float:
    return math.exp(within((math.log(span[0]), math.log(span[1])), draw))
