"""Drawing a sample's boxes, class names, keypoints and instance masks on its image."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from feedline.cli import sheet
from feedline.cli.sheet import Image
from feedline.core.annotations import Annotation, Boxes, InstanceMasks, Keypoints
from feedline.core.errors import shown

_MASK_OPACITY, _POINT_RADIUS = 0.45, 3
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_LABELS = "labels"


class Overlay:
    def __init__(self, sample: Mapping[str, NDArray[Any]], fields: Mapping[str, Annotation], classes: Sequence[str]):
        """`fields` are those of a resolved spec, and `classes` name the values of the column "labels"."""
        self._sample, self._fields, self._classes = sample, fields, classes

    def __bool__(self) -> bool:
        return bool(self._keys(Boxes | Keypoints | InstanceMasks))

    def drawn_on(self, picture: Image) -> Image:
        """Returns the picture at the size to be shown at. It is resized first, so that lines and names stay sharp."""
        canvas = np.array(sheet.scaled_for_display(picture), order="C")
        x, y = np.divide(canvas.shape[1::-1], picture.shape[1::-1])
        for mask, _, colour in self._objects(InstanceMasks):
            _draw_mask(canvas, mask, colour)
        for box, name, colour in self._objects(Boxes):
            _draw_box(canvas, box * (x, y, x, y), name, colour)
        for points, _, colour in self._objects(Keypoints):
            _draw_points(canvas, points * (x, y, 1), colour)
        return canvas

    def summary(self) -> str:
        """Counts the objects of each class, the commonest first."""
        objects = self._objects(Boxes) or self._objects(InstanceMasks) or self._objects(Keypoints)
        counts = collections.Counter(name or "unnamed" for _, name, _ in objects)
        return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "no objects"

    def _keys(self, kind: Any) -> list[str]:
        return [key for key, field in self._fields.items() if isinstance(field, kind)]

    def _objects(self, kind: type[Annotation]) -> list[tuple[NDArray[Any], str, list[int]]]:
        """Lists each object's value, name and colour. Without labels, each object has a colour of its own."""
        objects = []
        for key in self._keys(kind):
            values, labels = self._sample[key], self._labels_key(key)
            numbers = self._sample[labels].tolist() if labels else range(len(values))
            classes = self._classes if labels and self._fields[labels].column == _LABELS else ()
            for value, number in zip(values, numbers, strict=True):
                name = shown(classes[number]) if 0 <= number < len(classes) else f"class {number}" if labels else ""
                objects.append((value, name, sheet.coloured(np.array([[abs(number) + 1]]))[0, 0].tolist()))
        return objects

    def _labels_key(self, key: str) -> str | None:
        """Finds the whole numbers that go with these objects, preferring the column "labels"."""
        groups = ([each, *(field.labels or ())] for each, field in self._fields.items() if isinstance(field, Boxes))
        group = next((group for group in groups if key in group), list(self._fields))
        shape = self._sample[key].shape[:1]
        keys = [each for each in group if self._sample[each].shape == shape and self._sample[each].dtype.kind in "iu"]
        return min(keys, key=lambda each: self._fields[each].column != _LABELS, default=None)


def _draw_mask(canvas: Image, mask: NDArray[Any], colour: list[int]) -> None:
    inside = cv2.resize((mask != 0).astype(np.uint8), canvas.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
    canvas[inside] = canvas[inside] * (1 - _MASK_OPACITY) + np.multiply(colour, _MASK_OPACITY)


def _draw_box(canvas: Image, box: NDArray[Any], name: str, colour: list[int]) -> None:
    left, top, right, bottom = _pixels(canvas, box)
    cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), colour)
    if name:
        sheet.tag(canvas, name, left, top, colour)


def _draw_points(canvas: Image, points: NDArray[Any], colour: list[int]) -> None:
    """Numbers the points, so that a wrong `flip_map` shows. COCO's visibility 1, which means hidden, gets a ring."""
    for number, (*place, visibility) in enumerate(points):
        if visibility > 0:
            x, y = _pixels(canvas, np.floor(place))
            cv2.circle(canvas, (x, y), _POINT_RADIUS + 1, _BLACK, cv2.FILLED, cv2.LINE_AA)
            cv2.circle(canvas, (x, y), _POINT_RADIUS, colour, 1 if visibility == 1 else cv2.FILLED, cv2.LINE_AA)
            for shade, shift in ((_BLACK, 1), (_WHITE, 0)):
                sheet.write_small(canvas, str(number), x + _POINT_RADIUS + 2 + shift, y + shift, shade)


def _pixels(canvas: Image, coordinates: NDArray[Any]) -> list[int]:
    """A transform may return any numbers, and OpenCV takes only those of 32 bits."""
    reach = 2 * max(canvas.shape)
    return [round(each) for each in np.nan_to_num(coordinates).clip(-reach, reach).tolist()]
