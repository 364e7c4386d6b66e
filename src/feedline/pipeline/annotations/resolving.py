"""Checking a spec's annotations against a dataset's columns, and linking each object's fields to its box."""

import dataclasses
from typing import Any

import numpy as np

from feedline.core import ops
from feedline.core.annotations import Annotation, Boxes, InstanceMasks, Keypoints, PerObject, Placement
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import OptionError, listed
from feedline.core.fields import Field, Fields, annotations_of, column_of
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec, frames_per_sample, image_offsets
from feedline.core.texts import Texts
from feedline.core.views import Mask, views_of
from feedline.pipeline.annotations.columns import entries_of
from feedline.transforms.erasing import RandomErasing
from feedline.transforms.mosaic import Mosaic

_BY_CONTENT: dict[str, type[Annotation]] = {"boxes": Boxes, "keypoints": Keypoints, "outlines": InstanceMasks}
_OF_EACH_BOX = ("labels", "category_id", "iscrowd", "area", "difficult")
"""The formats' names for columns that describe boxes. They must not fall out of step when a user edits some."""
_SHAPES = {Boxes: "4 numbers for each box", Keypoints: "(k, 2) or (k, 3) numbers for each object"}


def field_of(field: Field, name: str, column: Column) -> Annotation:
    """Returns the kind of a field that is an annotation, or whose column is ragged. `name` is the column's real one."""
    known = _BY_CONTENT.get(column.content) if isinstance(column, Ragged) else None
    if isinstance(field, str) or (isinstance(field, Mask) and known is InstanceMasks):
        return (known or PerObject)(name)
    if isinstance(field, Placement):
        return Placement(name)
    is_of_numbers = isinstance(column, Ragged | np.ndarray)
    if isinstance(field, Boxes | Keypoints) and isinstance(column, Texts):
        raise OptionError(f'fields has {field}, and that column holds text. Pass types={{{name!r}: "number"}}.')
    if not (isinstance(field, Annotation) and is_of_numbers and known in (None, type(field))):
        raise OptionError(f"fields has {field}, and that column holds something else. Give just its name.")
    field = dataclasses.replace(field, column=name, **{"format": "xyxy"} if known is Boxes else {})
    shape = entries_of(field, column).values.shape[1:]
    if isinstance(field, Boxes | Keypoints) and not (shape == (4,) if isinstance(field, Boxes) else _are_points(shape)):
        raise OptionError(
            f"{type(field).__name__} needs {_SHAPES[type(field)]}, and {name!r} has the shape {shape} for each. "
            "Reshape that column in the table."
        )
    if isinstance(field, Keypoints) and field.flip_map and len(field.flip_map) != shape[0]:
        raise OptionError(
            f"Keypoints's flip_map has {len(field.flip_map)} entries, and {name!r} has {shape[0]} points for each "
            "object. Give one for each."
        )
    return field


def _are_points(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[1] in (2, 3)


def linked(fields: Fields, catalog: Catalog) -> Fields:
    """Returns the fields with all keys that lose entries with a `Boxes` listed in its `labels`."""
    result, owners = dict(fields), dict[str, str]()
    boxes = {key: each for key, each in fields.items() if isinstance(each, Boxes)}
    counts = {key: entries_of(each, catalog.columns[each.column]).counts for key, each in boxes.items()}
    for key, each in boxes.items():
        for label in (_key_named(name, key, fields) for name in each.labels or ()):
            result[label] = _label(fields[label], each, counts[key], catalog)
            if owners.setdefault(label, key) != key:
                raise OptionError(
                    f"{label!r} is in the labels of both {owners[label]!r} and {key!r}, which lose different objects. "
                    "Put its column in fields twice, under two keys."
                )
    out_of_step: dict[str, str] = {}
    for key, each in boxes.items():
        takes_all = each.labels is None or getattr(catalog.columns[each.column], "content", "") == "boxes"
        for other, field in fields.items():
            if isinstance(field, Keypoints | InstanceMasks) or (takes_all and isinstance(field, PerObject)):
                own = entries_of(field, catalog.columns[field.column])
                if isinstance(field, InstanceMasks) or np.array_equal(own.counts, counts[key]):
                    owners.setdefault(other, key)
                elif takes_all and (field.column in _OF_EACH_BOX or own.content):
                    out_of_step.setdefault(other, key)
    for other, key in out_of_step.items():
        if other not in owners:
            _check_counts(fields[other], boxes[key], counts[key], catalog, "fields")
    for key, each in boxes.items():
        result[key] = dataclasses.replace(each, labels=[label for label, owner in owners.items() if owner == key])
    return result


def _key_named(name: str, owner: str, fields: Fields) -> str:
    keys = [name] if name in fields else [key for key, each in fields.items() if column_of(each) == name]
    if not keys:
        raise OptionError(
            f"The labels of {owner!r} name {name!r}, which is not in fields. Add it there, or name one of "
            f"{listed(list(fields))}."
        )
    return keys[0]


def _label(field: Field, boxes: Boxes, counts: Any, catalog: Catalog) -> Annotation:
    name = column_of(field)
    if isinstance(field, str) and name in catalog.numbers:
        field = PerObject(name)
    if not isinstance(field, PerObject | Keypoints | InstanceMasks):
        raise OptionError(
            f"The labels of {boxes.column!r} name {name!r}. They take numbers, keypoints or instance masks with an "
            "entry for each box. Leave it out of labels."
        )
    if not isinstance(field, InstanceMasks):
        _check_counts(field, boxes, counts, catalog, "labels")
    return field


def _check_counts(field: Any, boxes: Boxes, counts: Any, catalog: Catalog, named_in: str) -> None:
    own = entries_of(field, catalog.columns[name := field.column]).counts
    if len(wrong := np.flatnonzero(own != counts)):
        row = int(wrong[0])
        raise OptionError(
            f"Row {row:,} ({catalog.shown(row)}) has {counts[row]} boxes in {boxes.column!r}, and {own[row]} entries "
            f"in {name!r}. Give it one for each box, or leave it out of {named_in}."
        )


def check(spec: Spec, catalog: Catalog) -> None:
    """Refuses what the annotations of this resolved spec could not follow."""
    annotations = annotations_of(spec.fields)
    if windowed := [key for key in annotations if key in (spec.windows or ())]:
        raise OptionError(f"windows names {windowed[0]!r}, which is given only for the sample's own row. Leave it out.")
    has_several = frames_per_sample(spec) > 1 or len(image_offsets(spec)) > 1
    if annotations and views_of(spec) and spec.transform is not None and has_several:
        raise OptionError(
            f"transform is called for each frame of a sample, and {next(iter(annotations))!r} describes only one. "
            "Use batch_transform, or leave out windows, stack and transitions."
        )
    for key, field in annotations.items():
        if not isinstance(field, PerObject):
            _check_image(key, field, spec, catalog)
            _check_ops(key, field, spec)


def _check_image(key: str, field: Annotation, spec: Spec, catalog: Catalog) -> None:
    views = views_of(spec)
    first = next((view for view in views if not view.mask), None)
    if first is None or any(view.clip for view in views):
        raise OptionError(f"{key!r} follows the first image in fields. Put one there, and no Clip.")
    if spec.image_transform is not None:
        raise OptionError(
            f"image_transform sees only images, so {key!r} would not follow its crops and flips. Use size=, augment= "
            f"or transform= instead, or leave {key!r} out with fields=."
        )
    is_of_points = field.column in catalog.numbers or isinstance(catalog.columns.get(field.column), Ragged)
    if isinstance(field, Placement) and not (is_of_points or field.column == first.column):
        raise OptionError(f"Placement takes the first image in fields, {first.column!r}, or a column of its boxes.")


def _check_ops(key: str, field: Annotation, spec: Spec) -> None:
    for op in spec.augment:
        name = type(op).__name__
        if isinstance(op, ops.Crop | Mosaic | RandomErasing) or (isinstance(op, ops.PixelOp) and not op.moves_pixels):
            continue
        if not isinstance(op, ops.PixelOp) or type(op).matrix is ops.PixelOp.matrix:
            raise OptionError(f"{name} moves or mixes pixels in a way that {key!r} cannot follow. Leave one out.")
        # An op that applies with some probability does so for a draw of 0.
        (xx, xy, _), (yx, yy, _) = op.matrix(2, 2, [0.0] * op.DRAWS) or ((1, 0, 0), (0, 1, 0))
        if isinstance(field, Keypoints) and field.flip_map is None and xx * yy < xy * yx:
            raise OptionError(
                f"{name} mirrors the image, which turns a left keypoint into a right one. Say which becomes which, as "
                f"in Keypoints({field.column!r}, flip_map=[0, 2, 1]). If none has a side, pass flip_map=range(k)."
            )
