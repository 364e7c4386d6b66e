"""Where a geometric stage puts an image's content.

Coordinates are continuous, as those of boxes are: the first pixel reaches from 0 to 1.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Window

Points = NDArray[np.float64]
"""The last axis has x and y."""
Box = tuple[float, float, float, float]
"""Left, top, right, bottom. An image has so few that NumPy's overhead would exceed the work."""


class Move(NamedTuple):
    """An affine map, followed by a cut to the rectangle from `left`, `top` to `right`, `bottom`."""

    xx: float
    xy: float
    x: float
    yx: float
    yy: float
    y: float
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def onto(cls, window: Window, target: Window) -> Self:
        """Stretches the window over the target, and cuts off the rest."""
        top, left, height, width = target
        down, across = height / window[2], width / window[3]
        x, y = left - across * window[1], top - down * window[0]
        return cls(across, 0, x, 0, down, y, left, top, left + width, top + height)

    @classmethod
    def of_centres(cls, matrix: Sequence[Sequence[float]], height: int, width: int) -> Self:
        """Converts a matrix in which the first pixel's centre is 0, as OpenCV's and the ops' are."""
        (xx, xy, x), (yx, yy, y) = matrix
        return cls(xx, xy, x + (1 - xx - xy) / 2, yx, yy, y + (1 - yx - yy) / 2, 0, 0, width, height)

    @classmethod
    def turning(cls, orientation: int, height: int, width: int) -> Self:
        """Applies an EXIF orientation to a stored image of this size."""
        xx, xy, yx, yy = 1, 0, 0, 1
        if orientation >= 5:
            xx, xy, yx, yy, height, width = 0, 1, 1, 0, width, height
        across = (-xx, -xy, width) if orientation in (2, 3, 6, 7) else (xx, xy, 0)
        down = (-yx, -yy, height) if orientation in (3, 4, 7, 8) else (yx, yy, 0)
        return cls(*across, *down, 0, 0, width, height)

    @property
    def determinant(self) -> float:
        """It is negative if the move mirrors."""
        return self.xx * self.yy - self.xy * self.yx

    @property
    def keeps_rectangles(self) -> bool:
        return self.xy == self.yx == 0 or self.xx == self.yy == 0

    def inverse(self, height: float, width: float) -> Self:
        """Returns the way back, to an image of this size."""
        xx, xy, yx, yy = (each / self.determinant for each in (self.yy, -self.xy, -self.yx, self.xx))
        return type(self)(xx, xy, -xx * self.x - xy * self.y, yx, yy, -yx * self.x - yy * self.y, 0, 0, width, height)

    def then(self, other: "Move") -> Self:
        """Joins two moves. The joint cut is exact only if `other` keeps rectangles."""
        xx, xy, x, yx, yy, y = other[:6]
        return type(self)(
            *(xx * self.xx + xy * self.yx, xx * self.xy + xy * self.yy, xx * self.x + xy * self.y + x),
            *(yx * self.xx + yy * self.yx, yx * self.xy + yy * self.yy, yx * self.x + yy * self.y + y),
            *clipped(other.around(self.bounds), other.bounds),
        )

    def of_points(self, points: Points) -> Points:
        """Maps the points, and cuts nothing."""
        xs, ys = points[..., :1], points[..., 1:2]
        return np.asarray(xs * (self.xx, self.yx) + ys * (self.xy, self.yy) + (self.x, self.y))

    def around(self, box: Box) -> Box:
        """Returns the box around this one's mapped corners, and cuts nothing."""
        left, top, right, bottom = box
        xx, xy, x, yx, yy, y = self[:6]
        a, b = (xx * left, xx * right) if xx >= 0 else (xx * right, xx * left)
        c, d = (xy * top, xy * bottom) if xy >= 0 else (xy * bottom, xy * top)
        e, f = (yx * left, yx * right) if yx >= 0 else (yx * right, yx * left)
        g, h = (yy * top, yy * bottom) if yy >= 0 else (yy * bottom, yy * top)
        return a + c + x, e + g + y, b + d + x, f + h + y

    @property
    def bounds(self) -> Box:
        return self.left, self.top, self.right, self.bottom


def clipped(box: Box, bounds: Box) -> Box:
    """A box that is outside the bounds ends up on their edge, with no area."""
    left, top, right, bottom = bounds
    if left <= box[0] and top <= box[1] and box[2] <= right and box[3] <= bottom:
        return box
    x1, x2 = min(max(box[0], left), right), min(max(box[2], left), right)
    return x1, min(max(box[1], top), bottom), x2, min(max(box[3], top), bottom)
