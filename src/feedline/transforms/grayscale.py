"""Random removal of colour."""

import dataclasses
from typing import ClassVar

from feedline.core import checks
from feedline.core.ops import Draws, Image, PixelOp


@dataclasses.dataclass(frozen=True)
class RandomGrayscale(PixelOp):
    """Puts the luma in all three channels, with probability `p`."""

    DRAWS: ClassVar[int] = 1
    SPEC_VERSION: ClassVar[int] = 5
    p: float = checks.option(checks.number(0, 1), 0.1)

    def apply(self, image: Image, draws: Draws) -> Image:
        from feedline.imaging import photometric

        return photometric.grayscale(image) if draws[0] < self.p else image
