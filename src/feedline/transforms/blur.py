"""Random Gaussian blur."""

import dataclasses
import numbers
from typing import Any, ClassVar

from feedline.core import checks
from feedline.core.ops import Draws, Image, PixelOp, Span, within


def _kernel_size(value: Any) -> tuple[int, int]:
    try:
        width, height = checks.size(value)
    except checks.Invalid:
        width = height = 0
    if not width % 2 == height % 2 == 1:
        raise checks.Invalid("an odd number of pixels, or two of them for the width and the height")
    return width, height


def _sigma(value: Any) -> Span:
    span = checks.span(1e-6, 1e3, hint=", or one such number")
    return span((value, value) if isinstance(value, numbers.Real) else value)


@dataclasses.dataclass(frozen=True)
class GaussianBlur(PixelOp):
    """As torchvision's: blurs with a standard deviation in pixels that is drawn from the range `sigma`.

    `p` is the probability of doing so, which torchvision sets with `RandomApply`.
    """

    DRAWS: ClassVar[int] = 2
    SPEC_VERSION: ClassVar[int] = 5
    kernel_size: int | tuple[int, int] = checks.option(_kernel_size)
    sigma: float | Span = checks.option(_sigma, (0.1, 2.0))
    p: float = checks.option(checks.number(0, 1), 1.0, kw_only=True)

    def apply(self, image: Image, draws: Draws) -> Image:
        from feedline.imaging import photometric

        assert isinstance(self.kernel_size, tuple)
        if draws[1] >= self.p:
            return image
        return photometric.gaussian_blur(image, self.kernel_size, within(self.sigma, draws[0]))
