"""Moving one image's boxes, keypoints and outlines as its pixels were moved."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.moves import Box, Move, clipped
from feedline.pipeline.stored_shapes import StoredShape

_NOISE = 0.01
"""The distance in pixels that rounding may explain."""


class Path:
    """The way from a column's coordinates to the output's pixels.

    It has a step for each rotation or shear, since what one stage cuts off must stay away if the next zooms out.
    """

    def __init__(self, space: str, shape: StoredShape, applies_exif: bool, moves: Sequence[Move]) -> None:
        """`moves` start at the decoded image."""
        self.size = (shape.height, shape.width) if space == "stored" else shape.upright
        """The height and width of the image that the column describes."""
        self.unit = (1, 1) if space != "fractions" else self.size[::-1]
        turn = Move.turning(shape.orientation, shape.height, shape.width)
        if (space == "stored") != applies_exif:
            turn = Move.turning(1, *self.size)
        elif not applies_exif:
            turn = turn.inverse(shape.height, shape.width)
        self._steps = [turn]
        for move in moves:
            self._steps[-1:] = [self._steps[-1].then(move)] if move.keeps_rectangles else [self._steps[-1], move]

    @functools.cached_property
    def whole(self) -> Move:
        return functools.reduce(Move.then, self._steps)

    def placement(self) -> NDArray[np.float32]:
        return np.array([*self.whole.inverse(*self.size)[:6], *self.size[::-1]], np.float32)

    def boxes(self, stored: NDArray[Any], format: str) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Returns all boxes as clipped xyxy, and which of them are still in view."""
        boxes = stored * np.array((self.size[::-1] if format.endswith("n") else self.unit) * 2, np.float64)
        if format.startswith("cxcy"):
            boxes[:, :2] -= boxes[:, 2:] / 2
        if not format.startswith("xyxy"):
            boxes[:, 2:] += boxes[:, :2]
        moved = list(map(self._box, boxes.tolist()))
        is_kept = np.array([box is not None for box in moved], np.bool_)
        return np.array([box or (0, 0, 0, 0) for box in moved], np.float32).reshape(-1, 4), is_kept

    def _box(self, box: Box) -> Box | None:
        if not (math.isfinite(sum(box)) and _has_area(box, 0)):
            return None
        for step in self._steps:
            before, whole = box, step.around(box)
            if not _has_area(box := clipped(whole, step.bounds), _NOISE):
                return None
            # The box around a turned object may reach into view though the object does not.
            if box != whole and not _has_area(clipped(before, step.inverse(0, 0).around(step.bounds)), 0):
                return None
        return box

    def keypoints(self, stored: NDArray[Any], flip_map: Sequence[int] | None) -> NDArray[np.float32]:
        result = np.ones((*stored.shape[:2], 3))
        result[:, :, : stored.shape[2]] = stored
        is_seen = np.isfinite(result).all(2) & (result[:, :, 2] > 0)
        points = np.where(is_seen[:, :, None], result[:, :, :2], 0) * self.unit
        for step in self._steps:
            moved = step.of_points(points)
            points = moved.clip(step[6:8], step[8:])
            is_seen &= (abs(points - moved) < _NOISE).all(2)
        result[:, :, :2] = points
        result[~is_seen] = 0
        if flip_map and self.whole.determinant < 0:
            result[:, list(flip_map)] = result.copy()
        return result.astype(np.float32)

    def in_view(self, height: int, width: int) -> NDArray[np.bool_]:
        """Returns which of the output's pixels show the image."""
        xs, ys = np.arange(width) + 0.5, np.arange(height)[:, None] + 0.5
        is_seen, back = np.ones((height, width), np.bool_), Move.turning(1, height, width)
        for step in reversed(self._steps):
            for along, across, start, low, high in ((*back[:3], *step[6::2]), (*back[3:6], *step[7::2])):
                part, rest = along * xs, across * ys + start
                is_seen &= (part >= low - rest) & (part <= high - rest)
            back = back.then(step.inverse(0, 0))
        return is_seen


def _has_area(box: Box, least: float) -> bool:
    return box[2] - box[0] > least and box[3] - box[1] > least
