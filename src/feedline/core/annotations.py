"""The kinds of field that describe the objects in a sample's first image."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import checks
from feedline.core.checks import Invalid, option, optional

BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "xyxyn", "xywhn", "cxcywhn")


def _permutation(value: Any) -> tuple[int, ...]:
    places = value.tolist() if isinstance(value, np.ndarray) else value
    is_listed = isinstance(places, list | tuple | range) and all(isinstance(each, int | np.integer) for each in places)
    if not (is_listed and places and sorted(places) == list(range(len(places)))):
        raise Invalid("a list with the number of each keypoint's mirror image, each once, such as [0, 2, 1]")
    return tuple(map(int, places))


@dataclasses.dataclass(frozen=True)
class Annotation:
    """A field that the worker makes from the table's values and the image's geometry."""

    column: str = option(checks.name)

    def __post_init__(self) -> None:
        checks.standardize(self, prefix=f"{type(self).__name__}'s ")


@dataclasses.dataclass(frozen=True)
class Boxes(Annotation):
    """In `fields`, a column of boxes. Each sample gets float32 (n, 4), as xyxy in the output's pixels.

    `format` says how your own column is stored, and a final "n" means fractions of the image's width and height. Boxes
    are clipped to what is visible. The fields named in `labels` lose the entries of the boxes that are cut away.
    """

    format: str = option(checks.one_of(*BOX_FORMATS), "xyxy")
    labels: str | Sequence[str] | None = option(optional(checks.names), None)


@dataclasses.dataclass(frozen=True)
class Keypoints(Annotation):
    """In `fields`, a column of points. Each sample gets float32 (n, k, 3): x and y in the output, and visibility.

    A point that is invisible, or leaves the image, is all zeros. In a mirrored image, point i becomes `flip_map[i]`.
    """

    flip_map: Sequence[int] | None = option(optional(_permutation), None)


@dataclasses.dataclass(frozen=True)
class Placement(Annotation):
    """In `fields`, what `map_back` needs to return predictions to the image that they came from.

    Each sample gets 8 float32: a 2 × 3 matrix from the output's pixels to the original's, row by row, and the
    original's width and height. Of a column of boxes, the original is the image as that column counts its pixels. Of
    the column of images, it is the image as stored, before any EXIF orientation.
    """


@dataclasses.dataclass(frozen=True)
class InstanceMasks(Annotation):
    """A `Mask` of a column of outlines, in a resolved spec."""


@dataclasses.dataclass(frozen=True)
class PerObject(Annotation):
    """Any other column with an entry for each object, in a resolved spec."""
