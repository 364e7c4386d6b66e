"""Warnings about annotations that are probably not what the user meant."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import ops
from feedline.core.annotations import Boxes, PerObject
from feedline.core.catalog import Catalog
from feedline.core.fields import Text, annotations_of, column_of
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec
from feedline.core.views import views_of
from feedline.pipeline.annotations.columns import entries_of
from feedline.transforms.mosaic import mosaic_in

_BOXES_INSPECTED = 10_000
_NAME_OF_LABELS = re.compile(r"labels|classes|(category|class|label)_ids?|categories", re.IGNORECASE)


def about(spec: Spec, catalog: Catalog) -> list[str]:
    """`spec` must be resolved."""
    doubts = _boxes_left_behind(spec, catalog)
    for key, field in annotations_of(spec.fields).items():
        if isinstance(field, Boxes):
            doubts += [*_units(field, catalog), *_labels_left_behind(key, spec, catalog)]
    if mosaic_in(spec.augment) and not (annotations_of(spec.fields) or any(view.mask for view in views_of(spec))):
        doubts.append("Mosaic joins four images, and this stream has no boxes or masks. Any label is of only one.")
    return list(dict.fromkeys(doubts))


def _units(field: Boxes, catalog: Catalog) -> Iterator[str]:
    entries = entries_of(field, catalog.columns[field.column])
    boxes = entries.values[:: len(entries.values) // _BOXES_INSPECTED + 1]
    if not len(boxes := boxes[np.isfinite(boxes).all(1) & boxes.any(1)]):
        return
    are_fractions = field.format.endswith("n") or entries.space == "fractions"
    remedy = "Correct the annotations" if entries.content else "Correct Boxes's format"
    if are_fractions and np.median(boxes.max(1)) > 2:
        yield f"The boxes in {field.column!r} are read as fractions of the image, and look like pixels. {remedy}."
    elif not are_fractions and boxes.dtype.kind == "f" and boxes.max() < 1.5:
        yield f"The boxes in {field.column!r} are read as pixels, and look like fractions of the image. {remedy}."
    elif field.format.startswith("xyxy") and (share := (boxes[:, 2:] < boxes[:, :2]).any(1).mean()) > 0.2:
        yield (
            f"{share:.0%} of the boxes in {field.column!r} end before they start, and are dropped. If they have a "
            f'width and a height, pass format="{field.format.replace("xyxy", "xywh")}" to Boxes.'
        )


def _labels_left_behind(key: str, spec: Spec, catalog: Catalog) -> Iterator[str]:
    """Finds a field that is named like the labels of objects, has several values in a row, and follows no boxes."""
    fields = spec.fields or {}
    linked = {label for each in fields.values() if isinstance(each, Boxes) for label in each.labels or ()}
    for other, field in fields.items():
        column = catalog.columns.get(name := column_of(field))
        if other in linked or not any(map(_NAME_OF_LABELS.fullmatch, (other, name))):
            continue
        if isinstance(field, Text):
            remedy = f'pass types={{{name!r}: "number"}} if it holds lists of numbers'
        elif isinstance(column, Ragged) or np.ndim(column) > 1:  # type: ignore[arg-type]
            remedy = f"pass labels={other!r} to Boxes"
        else:
            continue
        yield f"{other!r} keeps its entries when {key!r} loses or gains boxes. If it has one for each box, {remedy}."


def _boxes_left_behind(spec: Spec, catalog: Catalog) -> list[str]:
    """Warns of the first column that looks like boxes and stays as it is while the image moves."""
    moves = any(op.moves_pixels if isinstance(op, ops.PixelOp) else isinstance(op, ops.Crop) for op in spec.augment)
    if not (views_of(spec) and (moves or spec.size or spec.buckets or spec.roi or spec.max_side)):
        return []
    for field in catalog.numbers if spec.fields is None else spec.fields.values():
        column = catalog.columns.get(name := column_of(field))
        is_plain = isinstance(field, str | PerObject) and isinstance(column, np.ndarray | Ragged)
        if is_plain and re.search("box", name, re.IGNORECASE) and _has_rows_of_four(column):
            return [
                f"The column {name!r} looks like boxes, and it does not follow the image's crops, resizing and flips. "
                f"To have it follow, put feedline.Boxes({name!r}) in fields."
            ]
    return []


def _has_rows_of_four(column: Any) -> bool:
    return (column.values if isinstance(column, Ragged) else column).shape[1:][-1:] == (4,)
