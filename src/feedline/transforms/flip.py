"""Mirroring, and what it does to labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.checks import Fixed, Invalid, option, optional
from feedline.core.errors import OptionError
from feedline.core.ops import Draws, Image, Matrix, PixelOp
from feedline.imaging.opencv import opencv

FlipMap = Sequence[int] | Mapping[int, int]
"""What each number becomes. A dict need have only those that change."""
_number = checks.whole(-(2**31), 2**31)


def _flip_map(value: Any) -> FlipMap:
    if isinstance(value, Mapping):  # JSON has turned the keys into texts.
        return Fixed({_number(int(old) if isinstance(old, str) else old): _number(new) for old, new in value.items()})
    return tuple(map(_number, value.tolist() if isinstance(value, np.ndarray) else value))


def _maps(value: Any) -> Mapping[str, FlipMap]:
    try:
        return Fixed({checks.name(name): _flip_map(each) for name, each in value.items()})
    except (Invalid, AttributeError, TypeError, ValueError):
        raise Invalid('a dict from columns to what each number becomes, such as {"action": [0, 2, 1]}') from None


def pairs(flip_map: FlipMap) -> dict[int, int]:
    return dict(flip_map) if isinstance(flip_map, Mapping) else dict(enumerate(flip_map))


@dataclasses.dataclass(frozen=True)
class HorizontalFlip(PixelOp):
    """Swaps left and right with probability `p`, and changes the sample's columns to match.

    Those in `negate` change sign. In `remap`, a value v becomes `flip_map[v]`. In `permute`, entry i of the last axis
    moves to `flip_map[i]`. On a source with steering or actions, `negate=[]` says that they are to stay as they are.
    """

    DRAWS: ClassVar[int] = 1
    IS_FOR_ALL_CAMERAS: ClassVar[bool] = True
    p: float = option(checks.number(0, 1), 0.5)
    negate: Sequence[str] | None = option(optional(checks.names), None)
    remap: Mapping[str, FlipMap] | None = option(optional(_maps), None)
    permute: Mapping[str, FlipMap] | None = option(optional(_maps), None)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, flip_map in (self.permute or {}).items():
            if sorted(moves := pairs(flip_map)) != sorted(moves.values()) or min(moves, default=0) < 0:
                raise OptionError(f"HorizontalFlip's permute for {name!r} must use each place once; got {flip_map}.")

    def apply(self, image: Image, draws: Draws) -> Image:
        if draws[0] < self.p:
            opencv().flip(image, 1, dst=image)
        return image

    def matrix(self, height: int, width: int, draws: Draws) -> Matrix | None:
        return [[-1, 0, width - 1], [0, 1, 0]] if draws[0] < self.p else None

    def apply_to_mask(self, mask: NDArray[Any], draws: Draws, fill: int) -> NDArray[Any]:
        return np.ascontiguousarray(mask[:, ::-1]) if draws[0] < self.p else mask


@dataclasses.dataclass(frozen=True)
class VerticalFlip(PixelOp):
    """Swaps top and bottom with probability `p`. It changes none of the sample's columns."""

    DRAWS: ClassVar[int] = 1
    SPEC_VERSION: ClassVar[int] = 5
    p: float = option(checks.number(0, 1), 0.5)

    def apply(self, image: Image, draws: Draws) -> Image:
        return self.apply_to_mask(image, draws, 0)

    def matrix(self, height: int, width: int, draws: Draws) -> Matrix | None:
        return [[1, 0, 0], [0, -1, height - 1]] if draws[0] < self.p else None

    def apply_to_mask(self, mask: NDArray[Any], draws: Draws, fill: int) -> NDArray[Any]:
        return np.ascontiguousarray(mask[::-1]) if draws[0] < self.p else mask
