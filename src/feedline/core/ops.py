"""The kinds of op that a spec's `augment` can hold, and their form in JSON. `feedline.transforms` has the ops."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks, op_registry

Image = NDArray[np.uint8]
"""Height × width × channels. It may be a view into a larger image, but each row's pixels are contiguous."""
Draws = Sequence[float]
"""An op's own random numbers for one sample, each in [0, 1)."""
Span = tuple[float, float]
Window = tuple[int, int, int, int]
"""Top, left, height, width."""
Matrix = list[list[float]]
"""Two rows of three: from a pixel centre's x and y in the input to its position in the output."""
Transform = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]
"""A user's own function."""
ImageTransform = Callable[..., Any]
"""A user's function of one PIL image, an Albumentations pipeline, or a Hugging Face processor."""
_MOST = 32


class ResizeAndCrop(NamedTuple):
    """The size that a whole image is resized to, and where the output starts within the result."""

    height: int
    width: int
    top: int = 0
    left: int = 0


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """A frozen dataclass whose fields are its settings, each declared with `checks.option`."""

    DRAWS: ClassVar[int]
    """How many random numbers the op needs for each sample."""
    IS_FOR_ALL_CAMERAS: ClassVar[bool] = False
    """Whether all of a robot's cameras share the draws, because the sample's columns depend on them."""
    SPEC_VERSION: ClassVar[int] = 1
    """The first version of a spec's format that can hold the op."""

    def __post_init__(self) -> None:
        checks.standardize(self, prefix=f"{type(self).__name__}'s ")

    def check_spec(self, spec: Any) -> None:
        """Raises `OptionError` if the op cannot work with the stream's other options."""

    def adjust_draws(self, draws: NDArray[np.float64], keys: NDArray[np.int64]) -> None:
        """Lets the op change a batch's random numbers in place. `draws` has a row for each entry of `keys`."""


@dataclasses.dataclass(frozen=True)
class Crop(Augmentation):
    """Chooses the part of an image that is resized. Crops come before all other ops, wherever they are listed."""

    def window(self, rows: int, columns: int, size: tuple[int, int] | None, draws: Draws) -> Window:
        """Returns the window to keep of an image of `rows` × `columns`. `size` is the stream's output size.

        It may reach outside the image only if the crop `pads`.
        """
        raise NotImplementedError

    @property
    def pads(self) -> bool:
        return False


@dataclasses.dataclass(frozen=True)
class PixelOp(Augmentation):
    """Works on the resized uint8 pixels, in RGB or grey."""

    def apply(self, image: Image, draws: Draws) -> Image:
        """Returns uint8 pixels of the same shape. The result may be `image`, changed in place, or a view of it."""
        raise NotImplementedError

    def matrix(self, height: int, width: int, draws: Draws) -> Matrix | None:
        """An op that moves pixels must say where to, so that boxes and keypoints can follow. None is no movement."""
        return None

    def matrices(self, height: int, width: int, draws: Draws) -> list[Matrix]:
        """An op that warps several times gives each step, since what one cuts off does not come back with the next."""
        return [] if (matrix := self.matrix(height, width, draws)) is None else [matrix]

    def apply_to_mask(self, mask: NDArray[Any], draws: Draws, fill: int) -> NDArray[Any]:
        """An op that moves pixels must move the mask in the same way, and set uncovered pixels to `fill`."""
        return mask

    @property
    def moves_pixels(self) -> bool:
        return type(self).apply_to_mask is not PixelOp.apply_to_mask

    def apply_to_values(self, bands: NDArray[np.float32], draws: Draws) -> NDArray[np.float32]:
        """Moves an image with `full_range` in the same way. An op that interpolates pixels should override this."""
        return self.apply_to_mask(bands, draws, 0).reshape(bands.shape)


@dataclasses.dataclass(frozen=True)
class StackOp(Augmentation):
    """Comes last, works on whole stacks of planes, and does the normalizing itself."""

    def write(
        self, pixels: Image, starts: NDArray[np.int64], size: Sequence[int], draws: Any, scaling: Any, out: NDArray[Any]
    ) -> None:
        """Fills `out` with float32 `(x - centre) / spread`, where `scaling` has those two.

        The planes have this `size`, and lie at `starts` in the flat `pixels`. `draws` has a row for each stack.
        """
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class BatchOp(Augmentation):
    """Works on the finished, normalized batch, wherever it is listed. `pipeline/batch_ops.py` runs it.

    It has random numbers of its own, so adding one leaves the draws of the other ops as they are.
    """

    DRAWS: ClassVar[int] = 0
    SPEC_VERSION: ClassVar[int] = 5


def within(span: float | tuple[float, ...] | None, draw: float) -> float:
    assert isinstance(span, tuple), "the checks turn every span into a pair"
    return span[0] + (span[1] - span[0]) * draw


def log_within(span: Span, draw: float) -> float:
    return math.exp(within((math.log(span[0]), math.log(span[1])), draw))


def rule() -> str:
    return f"a list of up to {_MOST} of Feedline's {', '.join(f'{name}()' for name in op_registry.public_names)}"


def made(name: object, *arguments: Any, **keywords: Any) -> Augmentation:
    try:
        augmentation: Augmentation = op_registry.class_named(str(name))(*arguments, **keywords)
    except TypeError:
        raise checks.Invalid(f"{rule()}, with the arguments that each takes") from None
    return augmentation


def check(value: Any) -> tuple[Augmentation, ...]:
    """Also accepts the output of `as_json`."""
    items = [] if value is None else [value] if isinstance(value, Augmentation) else value
    if isinstance(items, list | tuple) and len(items) <= _MOST:
        items = [_from_json(**item) if isinstance(item, Mapping) and "kind" in item else item for item in items]
        if all(type(item) is op_registry.class_named(type(item).__name__) for item in items):
            return tuple(items)
    raise checks.Invalid(f"{rule()} (for anything else, use transform=)")


def as_json(augmentation: Augmentation) -> dict[str, Any]:
    return {"kind": type(augmentation).__name__, **dataclasses.asdict(augmentation)}


def _from_json(kind: object, **settings: Any) -> Augmentation:
    return made(kind, **settings)


def transform_name(transform: Transform | str) -> str:
    """Returns the name that represents a user's function in JSON."""
    if isinstance(transform, str):
        return transform
    return str(getattr(transform, "__qualname__", type(transform).__qualname__))[:200]
