"""Drawing a window of numbers, such as an action chunk, as a line for each of its values."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from feedline.cli import sheet, summary

_HEIGHT, _WIDTH = 160, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 10, 8, 20
_PADDED, _AXES = (255, 205, 205), (150, 150, 150)
_MOST_LINES, _MOST_DOTS = 256, 32
_SHIFT = 4
"""The fractional bits of OpenCV's coordinates."""


def drawn(values: NDArray[Any], offsets: Sequence[int], is_pad: NDArray[np.bool_]) -> sheet.Image:
    """`values` has a step for each offset. Padded steps get a red background, and NaN or infinity leaves a gap."""
    order = np.argsort(offsets, kind="stable")
    steps, lines = np.array(offsets)[order], values.reshape(len(values), -1)[order, :_MOST_LINES].real.astype(float).T
    finite = lines[np.isfinite(lines)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
    half = (right - _LEFT) / (2 * (np.ptp(steps) + 1))
    xs = _LEFT + half * (2 * (steps - steps[0]) + 1)
    picture = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
    for x in xs[is_pad[order]]:
        picture[_TOP:bottom, int(x - half) : int(x + half) + 1] = _PADDED
    cv2.rectangle(picture, (_LEFT, _TOP), (right, bottom), _AXES)
    colours = sheet.coloured(np.arange(1, len(lines) + 1)[None])[0] * 0.8
    for line, colour in zip(lines, colours.tolist(), strict=True):
        shares = (line - low) / (high - low) if high > low else 0.5 + 0 * line
        points = np.stack([xs, bottom - 3 - shares * (bottom - _TOP - 6)], 1) * (1 << _SHIFT)
        for part in np.split(points, np.flatnonzero(~np.isfinite(line))):
            part = part[np.isfinite(part[:, 1])].round().astype(np.int32)
            cv2.polylines(picture, [part], False, colour, 1, cv2.LINE_AA, _SHIFT)
            for point in part.tolist() if len(steps) <= _MOST_DOTS else ():
                cv2.circle(picture, point, 3 << _SHIFT - 1, colour, -1, cv2.LINE_AA, _SHIFT)
    for text, y in ((summary.number(high), _TOP + 10), (summary.number(low), bottom)):
        sheet.write(picture, text, _LEFT - 4 - min(sheet.width_of(text), _LEFT - 4), y, _LEFT - 4)
    for text, x in ((str(steps[0]), xs[0]), (str(steps[-1]), xs[-1])):
        width = sheet.width_of(text)
        sheet.write(picture, text, min(int(x) - width // 2, _WIDTH - width), _HEIGHT - 5, width)
    return picture
