"""The `fill` of the ops that uncover pixels: a level, or an RGB colour."""

from typing import Any

from feedline.core import checks

Fill = int | tuple[int, int, int]


def check(value: Any) -> Fill:
    """Takes torchvision's forms too: None for black, a list of one level, and whole numbers as floats."""
    parts = value if isinstance(value, list | tuple) else [0 if value is None else value]
    try:
        levels = [checks.number(0, 255)(part) for part in parts]
    except checks.Invalid:
        levels = []
    if len(levels) not in (1, 3) or not all(level.is_integer() for level in levels):
        raise checks.Invalid("a whole number from 0 to 255, or three of them for red, green and blue")
    red, green, blue = map(int, levels * (3 // len(levels)))
    return red if red == green == blue else (red, green, blue)


def levels(fill: Fill, channels: int) -> tuple[int, ...]:
    """Returns a level for each channel. A grey image gets a colour's luma."""
    if isinstance(fill, int):
        return (fill,) * channels
    return fill if channels == 3 else (round(0.299 * fill[0] + 0.587 * fill[1] + 0.114 * fill[2]),)
