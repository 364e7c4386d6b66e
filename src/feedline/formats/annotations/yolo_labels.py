"""YOLO's label files: a line for each object, with its class and then a box, a polygon, or a box and keypoints."""

import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import account, outlines
from feedline.core.errors import DataError, quoted, shown
from feedline.core.ragged import Ragged
from feedline.storage import filesystem, text

_FILES_AT_ONCE = 1024
_MAX_CLASS = 1 << 20
_MAX_FRACTION = 4
"""A box may hang over the edge, but one that is this many images away is in pixels."""
_LINES_THAT_SHOW_A_PATTERN = 8
_RULE = "A line is a class's number and then centre x, centre y, width and height, or a polygon's corners"


class Lines(NamedTuple):
    paths: Sequence[str | None]
    numbers: Ragged
    """Each line's numbers."""
    rows: NDArray[np.int64]
    """Each line's position in `paths`."""
    line_numbers: NDArray[np.int64]

    @property
    def classes(self) -> NDArray[Any]:
        return self.numbers.values[self.numbers.starts[:-1]]

    def refuse(self, are_wrong: Any, problem: str) -> None:
        if are_wrong.any():
            at = int(are_wrong.argmax())
            problem = problem.format(count=self.numbers.counts[at])
            raise DataError(f"{shown(self.paths[self.rows[at]] or '')}, line {self.line_numbers[at]} {problem}.")


def lines_of(paths: Sequence[str | None], encoding: str | None) -> Lines:
    """Reads each image's label file. None stands for an image that has none."""
    numbers, places = array.array("d"), array.array("q")
    for start in range(0, len(paths), _FILES_AT_ONCE):
        block = paths[start : start + _FILES_AT_ONCE]
        present = {row: path for row, path in enumerate(block, start) if path}
        contents = filesystem.each(lambda path: text.read(path, encoding=encoding), list(present.values()))
        for (row, path), content in zip(present.items(), contents, strict=True):
            for number, line in enumerate(content.split("\n"), 1):
                if words := line.split():
                    try:
                        numbers.extend(map(float, words))
                    except ValueError:
                        raise DataError(
                            f"{shown(path)}, line {number} is not all numbers: {quoted(line)}. {_RULE}, with spaces "
                            "between them and decimal points."
                        ) from None
                    places.extend((row, number, len(words)))
        account.found(len(block))
    rows, line_numbers, counts = np.array(places, np.int64).reshape(-1, 3).T
    lines = Lines(paths, Ragged.of(np.array(numbers, np.float64), counts), rows, line_numbers)
    lines.refuse(~(_largest(lines) < 1e30), "has a number that is not finite. Correct or remove it")
    classes = lines.classes
    lines.refuse((classes % 1 != 0) | (abs(classes) > _MAX_CLASS), f"does not start with a class. {_RULE}")
    return lines


def _largest(lines: Lines) -> Any:
    return np.maximum.reduceat(abs(lines.numbers.values), lines.numbers.starts[:-1])


def objects(lines: Lines, shape: tuple[int, int] | None) -> tuple[dict[str, NDArray[Any]], list[bytes] | None]:
    """Returns the columns and any masks, with an entry for each line. `shape` is data.yaml's `kpt_shape`."""
    numbers, starts, counts = lines.numbers.values, lines.numbers.starts, lines.numbers.counts
    if shape := shape or _shape_of_keypoints(lines):
        length = 5 + shape[0] * shape[1]
        lines.refuse(counts != length, f"has {{count}} numbers, and a box with {shape[0]} keypoints takes {length}")
    else:
        remedy = "If it has keypoints, give kpt_shape in data.yaml"
        lines.refuse((counts < 5) | (counts % 2 == 0), f"has {{count}} numbers. {_RULE}. {remedy}")
    centres, sizes = np.split(numbers[starts[:-1, None] + np.arange(1, 5)], 2, 1)
    boxes, masks = np.hstack([centres - sizes / 2, centres + sizes / 2]), None
    if not shape and (counts > 5).any():
        masks = [outlines.EMPTY] * len(counts)
        for at in np.flatnonzero(counts > 5).tolist():
            flat = numbers[starts[at] + 1 : starts[at + 1]].tolist()
            boxes[at] = min(flat[::2]), min(flat[1::2]), max(flat[::2]), max(flat[1::2])
            masks[at] = outlines.of_polygons([flat])
    lines.refuse(
        (abs(boxes) > _MAX_FRACTION).any(1), "seems to be in pixels. Divide its numbers by the image's width and height"
    )
    values: dict[str, NDArray[Any]] = {"boxes": boxes.astype(np.float32), "labels": lines.classes.astype(np.int64)}
    if shape:
        points = numbers.reshape(-1, length)[:, 5:].reshape(-1, *shape)
        if shape[1] == 2:  # Ultralytics marks a point that is not there with a negative coordinate.
            points = np.dstack([points, (points >= 0).all(2)])
        values["keypoints"] = points.astype(np.float32)
    return values, masks


def _shape_of_keypoints(lines: Lines) -> tuple[int, int] | None:
    """Tells keypoints from polygons, without data.yaml: every third number after the box is a visibility."""
    lengths = np.unique(lines.numbers.counts)
    if len(lengths) != 1 or (length := int(lengths[0])) <= 6:
        return None
    flags = lines.numbers.values.reshape(-1, length)[:, 7::3]
    if (length - 5) % 3 == 0 and np.isin(flags, (0, 1, 2)).all() and (length % 2 == 0 or (flags == 2).any()):
        return (length - 5) // 3, 3
    if length % 2 and length > 9 and len(flags) >= _LINES_THAT_SHOW_A_PATTERN:
        account.doubt(
            f"Every line of {shown(lines.paths[lines.rows[0]] or '')} and the other label files has {length} numbers, "
            f"and is read as a polygon. If they are keypoints, give kpt_shape: [{(length - 5) // 2}, 2] in data.yaml."
        )
    return None
