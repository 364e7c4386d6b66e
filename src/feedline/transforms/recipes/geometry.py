"""The steps of a recipe that move pixels, with torchvision's and timm's rounding."""

import dataclasses
import enum
import math
from typing import ClassVar

import numpy as np

from feedline.core.errors import OptionError
from feedline.core.ops import Draws, Image, ResizeAndCrop, Span, Window, log_within, within
from feedline.transforms.fills import Fill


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
class CenterCropOrPad:
    DRAWS: ClassVar[int] = 0
    size: tuple[int, ...]
    fill: Fill
    padding_mode: str

    def window(self, rows: int, columns: int, size: None, draws: Draws) -> Window:
        """The window may reach outside the image."""
        spares = rows - self.size[0], columns - self.size[1]
        top, left = (round(spare / 2) if spare > 0 else -(-spare // 2) for spare in spares)
        return top, left, self.size[0], self.size[1]


@dataclasses.dataclass(frozen=True)
class TrimBorder:
    DRAWS: ClassVar[int] = 0
    border: int

    def window(self, rows: int, columns: int, size: None, draws: Draws) -> Window:
        if min(rows, columns) <= 2 * self.border:
            raise OptionError(f"TrimBorder({self.border}) leaves nothing of a {rows}×{columns} image. Trim less.")
        return self.border, self.border, rows - 2 * self.border, columns - 2 * self.border


@dataclasses.dataclass(frozen=True)
class Flip:
    DRAWS: ClassVar[int] = 1
    p: float
    is_vertical: bool = False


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


@dataclasses.dataclass(frozen=True)
class KeepRatio:
    """timm's `ResizeKeepRatio`: makes the image cover the size of `target`, or with a `longest` of 1 fit within it."""

    target: Resize
    longest: float
    scale: tuple[float, Span]
    """The probability and the range of a random factor, as for `aspect`."""
    scale_is_area: bool
    aspect: tuple[float, Span]

    @property
    def DRAWS(self) -> int:
        return 4 if self.scale[0] or self.aspect[0] else 0

    def resize(self, rows: int, columns: int, draws: Draws) -> Resize:
        low, high = sorted((rows / self.target.size[0], columns / self.target.size[1]))
        ratio, factor, stretch = high * self.longest + low * (1 - self.longest), 1.0, 1.0
        if draws and draws[0] < self.scale[0]:
            factor = within(self.scale[1], draws[1]) ** (-0.5 if self.scale_is_area else 1)
        if draws and draws[2] < self.aspect[0]:
            stretch = math.sqrt(log_within(self.aspect[1], draws[3]))
        size = round(rows * (factor / stretch) / ratio), round(columns * (factor * stretch) / ratio)
        if not min(size):
            raise OptionError(f"ResizeKeepRatio leaves nothing of a {rows}×{columns} image. Leave that image out.")
        return dataclasses.replace(self.target, size=size)
