"""The steps of a recipe that move pixels, with torchvision's rounding."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from feedline.core.errors import OptionError
from feedline.core.ops import Draws, Image, ResizeAndCrop, Window
from feedline.imaging.opencv import opencv
from feedline.transforms.crops import RandomResizedCrop


@dataclasses.dataclass(frozen=True)
class CenterCrop:
    DRAWS: ClassVar[int] = 0
    height: int
    width: int

    def window(self, rows: int, columns: int, size: None, draws: Draws) -> Window:
        """Returns the part of the image that is kept, which is smaller than the crop where the image is."""
        height, width = min(rows, self.height), min(columns, self.width)
        return round((rows - height) / 2), round((columns - width) / 2), height, width

    def padded(self, kept: Image) -> Image:
        """Adds black around an image that is smaller than the crop. An odd row or column goes at the end."""
        rows, columns = self.height - kept.shape[0], self.width - kept.shape[1]
        if not (rows or columns):
            return kept
        return np.pad(kept, ((rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2), (0, 0)))


@dataclasses.dataclass(frozen=True)
class Flip:
    DRAWS: ClassVar[int] = 1
    p: float


class FirstAxis(enum.Enum):
    """Which axis a library resizes first. The result is rounded and clipped in between, so the order shows."""

    CHEAPER = enum.auto()
    """As Pillow 13 and our kernel choose."""
    WIDTH = enum.auto()
    """As torch, and Pillow before 12.2."""
    WIDTH_UNLESS_TALL = enum.auto()
    """As Pillow 12.2 and 12.3, which start with the height if it shrinks and is over 100 times the width."""


@dataclasses.dataclass(frozen=True)
class Resize:
    DRAWS: ClassVar[int] = 0
    size: tuple[int, ...]
    """The height and the width; or the shorter side alone; or nothing, if `max_size` is the longer side."""
    max_size: int | None
    radius: int
    first_axis: FirstAxis

    def output_size(self, rows: int, columns: int) -> tuple[int, int]:
        if len(self.size) == 2:
            return self.size[0], self.size[1]
        short, long = sorted((rows, columns))
        if self.size:
            short, long = self.size[0], int(self.size[0] * long / short)
        if self.max_size and (long > self.max_size or not self.size):
            short, long = int(self.max_size * short / long), self.max_size
        if not short:
            raise OptionError(f"Resize's max_size={self.max_size} leaves nothing of a {rows}×{columns} image.")
        return (long, short) if columns <= rows else (short, long)

    def applied(self, image: Image, crop: CenterCrop | None) -> Image:
        """Returns new pixels: the resized image, or only the part of it that `crop` keeps."""
        from feedline.imaging.resizing import antialiased

        rows, columns, _ = image.shape
        height, width = self.output_size(rows, columns)
        top, left, *kept = crop.window(height, width, None, ()) if crop else (0, 0, height, width)
        kernel_starts_with_height = rows - height > max(0, 2 * (columns - width))
        if self.first_axis is FirstAxis.WIDTH_UNLESS_TALL and rows > max(height, 100 * columns):
            image = antialiased(image, self.radius, (height, columns), ResizeAndCrop(height, columns))
        elif self.first_axis is not FirstAxis.CHEAPER and kernel_starts_with_height and columns != width:
            image = antialiased(image, self.radius, (rows, kept[1]), ResizeAndCrop(rows, width, 0, left))
            width, left = kept[1], 0
        image = antialiased(image, self.radius, kept, ResizeAndCrop(height, width, top, left))
        return crop.padded(image) if crop else image


Step = CenterCrop | Flip | RandomResizedCrop | Resize
"""`RandomResizedCrop` only chooses the window, and a `Resize` follows it."""


def needed(steps: Sequence[Step], draws: Draws, rows: int, columns: int) -> Window:
    """Returns the part of an image that `applied` reads."""
    top = left = 0
    for step in steps:
        if isinstance(step, Resize | Flip):
            break
        down, across, rows, columns = step.window(rows, columns, None, draws)
        top, left, draws = top + down, left + across, draws[step.DRAWS :]
        if isinstance(step, CenterCrop) and (rows, columns) != (step.height, step.width):
            break  # Later windows are relative to the padded image.
    return top, left, rows, columns


def applied(steps: Sequence[Step], image: Image, draws: Draws) -> Image:
    """Returns new, contiguous pixels. Each step takes its random numbers from the front of what is left of `draws`."""
    is_new, pending = False, list(steps)
    while pending:
        step = pending.pop(0)
        if isinstance(step, Resize):
            crop = pending[0] if pending and isinstance(pending[0], CenterCrop) else None
            image, is_new, pending = step.applied(image, crop), True, pending[crop is not None :]
        elif isinstance(step, Flip):
            if draws[0] < step.p:
                image, is_new = opencv().flip(image, 1, dst=image if is_new else None), True
        else:
            top, left, height, width = step.window(image.shape[0], image.shape[1], None, draws)
            image, is_new = image[top : top + height, left : left + width], False
            image = step.padded(image) if isinstance(step, CenterCrop) else image
        draws = draws[step.DRAWS :]
    return image if is_new else image.copy()
