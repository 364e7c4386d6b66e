"""Running a recipe's steps on uint8 pixels."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Protocol

from feedline.core.ops import Draws, Image, Window
from feedline.imaging.opencv import opencv
from feedline.imaging.padding import is_within, padded_window
from feedline.transforms import fills
from feedline.transforms.crops import RandomResizedCrop
from feedline.transforms.random_crop import RandomCrop
from feedline.transforms.recipes.geometry import CenterCrop, CenterCropOrPad, Flip, KeepRatio, Resize, TrimBorder


class Edit(Protocol):
    """A step that keeps the image's size, as every `PixelOp` does."""

    @property
    def DRAWS(self) -> int: ...

    def apply(self, image: Image, draws: Draws) -> Image:
        """May change the contiguous `image` in place. The result is contiguous too."""


@dataclasses.dataclass(frozen=True)
class Branch:
    """Runs `steps` with probability `p`, and else `others`."""

    p: float
    steps: tuple["Step", ...]
    others: tuple["Step", ...] = ()

    @functools.cached_property
    def DRAWS(self) -> int:
        return 1 + max(sum(step.DRAWS for step in steps) for steps in (self.steps, self.others))


_Padding = CenterCropOrPad | RandomCrop
_Crop = CenterCrop | RandomResizedCrop | TrimBorder | _Padding
"""`RandomResizedCrop` only chooses the window, and a `Resize` follows it."""
Step = _Crop | Branch | Edit | Flip | KeepRatio | Resize


def needed(steps: Sequence[Step], draws: Draws, rows: int, columns: int) -> Window:
    """Returns the part of an image that `applied` reads."""
    top = left = 0
    for step in steps:
        if not isinstance(step, _Crop):
            break
        window = step.window(rows, columns, None, draws)
        if not is_within(window, rows, columns):
            break
        down, across, rows, columns = window
        top, left, draws = top + down, left + across, draws[step.DRAWS :]
        if isinstance(step, CenterCrop) and (rows, columns) != (step.height, step.width):
            break  # Later windows are relative to the padded image.
    return top, left, rows, columns


def applied(steps: Sequence[Step], image: Image, draws: Draws) -> Image:
    """Returns new, contiguous pixels. Each step takes its random numbers from the front of what is left of `draws`."""
    image, is_new = _applied(steps, image, False, draws)
    return image if is_new else image.copy()


def _applied(steps: Sequence[Step], image: Image, is_new: bool, draws: Draws) -> tuple[Image, bool]:
    """`is_new` says that the pixels are contiguous and nobody else's, so that a step may change them."""
    pending = list(steps)
    while pending:
        step, (rows, columns, _) = pending.pop(0), image.shape
        own, draws = draws[: step.DRAWS], draws[step.DRAWS :]
        if isinstance(step, KeepRatio):
            step = step.resize(rows, columns, own)
        if isinstance(step, Resize):
            crop = pending[0] if pending and isinstance(pending[0], CenterCrop) else None
            image, is_new, pending = step.applied(image, crop), True, pending[crop is not None :]
        elif isinstance(step, Flip):
            if own[0] < step.p:
                image, is_new = opencv().flip(image, int(not step.is_vertical), dst=image if is_new else None), True
        elif isinstance(step, _Crop):
            top, left, height, width = window = step.window(rows, columns, None, own)
            if isinstance(step, _Padding) and not is_within(window, rows, columns):
                image, is_new = padded_window(image, window, step.padding_mode, fills.levels(step.fill, 3)), True
            else:
                image, is_new = image[top : top + height, left : left + width], False
                image = step.padded(image) if isinstance(step, CenterCrop) else image
        elif isinstance(step, Branch):
            image, is_new = _applied(step.steps if own[0] < step.p else step.others, image, is_new, own[1:])
        else:
            image, is_new = step.apply(image if is_new else image.copy(), own), True
    return image, is_new
