"""Mirroring."""

import dataclasses
from typing import ClassVar

from feedline.core import checks
from feedline.core.augment.base import Augmentation


@dataclasses.dataclass(frozen=True)
class HorizontalFlip(Augmentation):
    """Swaps left and right, with probability `p`."""

    DRAWS: ClassVar[int] = 1
    p: float = checks.option(checks.number(0, 1), 0.5)
