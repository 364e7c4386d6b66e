"""Drawing samples and their labels as one picture."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
_SMALLEST, _LARGEST = 160, 384
_GAP, _LINE = 8, 17
_BACKGROUND, _TEXT_COLOR = 245, (20, 20, 20)
_FONT, _SCALE, _SMALL_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45, 0.35
_DRAWS_ANY_SCRIPT = int(cv2.getVersionMajor()) >= 5


class Tile(NamedTuple):
    pictures: list[Image]
    """RGB pictures, which are shown side by side."""
    lines: list[str]
    is_scaled: bool = False
    """Whether the pictures already have the size to be shown at."""


def coloured(mask: NDArray[Any]) -> Image:
    """Renders a mask with a colour for each class and black for 0, or in grey if it holds floats."""
    if mask.ndim == 3 and mask.shape[2] == 3 and mask.dtype == np.uint8:
        return mask
    mask = np.nan_to_num(np.atleast_3d(mask)[:, :, :1].real, posinf=0, neginf=0)
    if mask.dtype.kind == "f":
        return np.asarray((mask - mask.min()) * (255 / (np.ptp(mask) or 1)), np.uint8).repeat(3, 2)
    classes = mask.astype(np.int64)
    # Steps of the golden angle keep the hues of the first classes far apart.
    shades = np.dstack([classes * 68.75 % 180, 255 - classes // 5 % 2 * 110, 255 - classes % 3 * 45]).astype(np.uint8)
    colours = cv2.cvtColor(shades, cv2.COLOR_HSV2RGB)
    return np.where(mask != 0, colours, 0).astype(np.uint8)


def stretched(bands: NDArray[Any]) -> Image:
    """Renders the first three bands as RGB, or else the first in grey, with their values spread over all levels."""
    values = bands[:, :, [0, 1, 2] if bands.shape[2] >= 3 else [0, 0, 0]].real.astype(float)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    values = np.nan_to_num(values, nan=low, posinf=high, neginf=low)
    return np.asarray(np.rint((values - low) * (255 / (high - low or 1))), np.uint8)


def encoded(tiles: list[Tile], extension: str) -> bytes:
    strips = [
        side_by_side([each if tile.is_scaled else scaled_for_display(each) for each in tile.pictures]) for tile in tiles
    ]
    tallest = max(strip.shape[0] for strip in strips)
    width = max(_SMALLEST, *(strip.shape[1] for strip in strips)) + _GAP
    height = tallest + _LINE * max(len(tile.lines) for tile in tiles) + _GAP
    across = max(1, min(len(tiles), round(math.sqrt(1.5 * len(tiles) * height / width))))
    page = np.full((-(-len(tiles) // across) * height + _GAP, across * width + _GAP, 3), _BACKGROUND, np.uint8)
    for at, (tile, strip) in enumerate(zip(tiles, strips, strict=True)):
        top, left = _GAP + at // across * height, _GAP + at % across * width
        page[top : top + strip.shape[0], left : left + strip.shape[1]] = strip
        for number, line in enumerate(tile.lines, 1):
            write(page, line, left, top + strip.shape[0] + number * _LINE - 3, width - _GAP)
    return cv2.imencode(extension, page[:, :, ::-1])[1].tobytes()


def write(page: Image, line: str, left: int, baseline: int, width: int) -> None:
    cv2.putText(page, _elided(line, width), (left, baseline), _FONT, _SCALE, _TEXT_COLOR, 1, cv2.LINE_AA)


def write_small(picture: Image, text: str, left: int, baseline: int, colour: Sequence[int]) -> None:
    cv2.putText(picture, text, (left, baseline), _FONT, _SMALL_SCALE, colour, 1, cv2.LINE_AA)


def tag(picture: Image, name: str, left: int, bottom: int, colour: Sequence[int]) -> None:
    """Writes a name on a patch of colour, which is moved into the picture if it would overhang."""
    name = _elided(name, _SMALLEST)
    width, height = cv2.getTextSize(name, _FONT, _SMALL_SCALE, 1)[0][0] + 2, _LINE * 2 // 3
    left, bottom = max(0, min(left, picture.shape[1] - width)), max(height, bottom)
    picture[bottom - height : bottom, left : left + width] = colour
    is_dark = np.dot(colour, (0.3, 0.6, 0.1)) < 120
    write_small(picture, name, left + 1, bottom - 3, (_BACKGROUND,) * 3 if is_dark else _TEXT_COLOR)


def width_of(line: str) -> int:
    return int(cv2.getTextSize(line, _FONT, _SCALE, 1)[0][0])


def side_by_side(pictures: list[Image]) -> Image:
    tallest = max(map(len, pictures))
    padded = [
        np.pad(each, ((0, tallest - len(each)), (0, 2), (0, 0)), constant_values=_BACKGROUND) for each in pictures
    ]
    return np.hstack(padded)[:, :-2]


def stacked(pictures: list[Image]) -> Image:
    return side_by_side([each.swapaxes(0, 1) for each in pictures]).swapaxes(0, 1)


def captioned(picture: Image, line: str) -> Image:
    """Puts a line above the picture."""
    width = max(picture.shape[1], min(width_of(line.encode("ascii", "backslashreplace").decode()) + _GAP, _LARGEST))
    caption = np.full((_LINE, width, 3), _BACKGROUND, np.uint8)
    write(caption, line, 0, _LINE - 5, width)
    return stacked([caption, picture])


def with_height(picture: Image, height: int) -> Image:
    size = max(1, round(picture.shape[1] * height / len(picture))), height
    method = cv2.INTER_AREA if height < len(picture) else cv2.INTER_NEAREST_EXACT
    return np.asarray(cv2.resize(np.ascontiguousarray(picture), size, interpolation=method), np.uint8)


def scaled_for_display(picture: Image) -> Image:
    """Shrinks a large picture. A small one is enlarged by a whole factor, so that its own pixels show."""
    side = max(picture.shape[:2])
    if side <= _LARGEST:
        factor = -(-_SMALLEST // side)
        return picture.repeat(factor, 0).repeat(factor, 1)
    size = [max(1, round(each * _LARGEST / side)) for each in picture.shape[1::-1]]
    return np.asarray(cv2.resize(np.ascontiguousarray(picture), size, interpolation=cv2.INTER_AREA), np.uint8)


def _elided(line: str, width: int) -> str:
    """Shortens a line to `width` pixels. It cuts the middle, since names differ at either end."""
    whole = line = line if _DRAWS_ANY_SCRIPT else line.encode("ascii", "backslashreplace").decode()
    kept = min(len(whole), 400)
    while kept > 1 and width_of(line) > width:
        kept -= 1
        line = f"{whole[: kept // 2]}..{whole[len(whole) - (kept + 1) // 2 :]}"
    return line
