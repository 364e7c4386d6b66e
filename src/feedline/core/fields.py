"""The `fields` and `windows` options: what a batch holds under each key."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.core import checks
from feedline.core.annotations import Annotation, Boxes, InstanceMasks, Keypoints, PerObject, Placement
from feedline.core.checks import Fixed, Invalid
from feedline.core.clips import Clip, WholeVideo
from feedline.core.views import Camera, CameraMask, Image, Mask

_MOST_FIELDS, MAX_WINDOW = 1024, 1024


@dataclasses.dataclass(frozen=True)
class Text:
    """In `fields`, a column that comes as a list of `str`. Of a column of images, it gives each file's path."""

    column: str = checks.option(checks.name)

    def __post_init__(self) -> None:
        checks.standardize(self, prefix="Text's ")


Field = str | Image | Mask | Text | Clip | Annotation
"""A plain column name gets the kind that matches the column's content."""
Fields = Mapping[str, Field]
Windows = Mapping[str, tuple[int, ...]]
KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Image, Mask, Text, Clip, Boxes, Keypoints, Placement)}
_RESOLVED_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Camera, CameraMask, WholeVideo, InstanceMasks, PerObject)
}


def column_of(field: Field) -> str:
    return field if isinstance(field, str) else field.column


def annotations_of(fields: Fields | None) -> dict[str, Annotation]:
    return {key: each for key, each in (fields or {}).items() if isinstance(each, Annotation)}


def check(value: Any) -> Fields:
    """Also accepts the output of `as_json`. Every batch has "index", so naming that changes nothing."""
    if isinstance(value, list | tuple) and all(isinstance(each, Field) for each in value):
        named = {"placement" if isinstance(each, Placement) else column_of(each): each for each in value}
        value = named if len(named) == len(value) else None
    if isinstance(value, Mapping) and len(value) <= _MOST_FIELDS and value.get("index", "index") == "index":
        fields = {key: _from_json(each) for key, each in value.items() if key != "index"}
        if all(isinstance(key, str) and isinstance(each, Field) for key, each in fields.items()):
            return Fixed(fields)
    raise Invalid(
        'a list of different columns, or a dict from keys other than "index" to columns or their kinds, such as '
        '{"pixels": "image", "path": feedline.Text("image")}'
    )


def _from_json(saved: Any) -> Any:
    if not isinstance(saved, Mapping):
        return saved
    settings = dict(saved)
    try:
        return (KINDS | _RESOLVED_KINDS)[settings.pop("kind")](**settings)
    except (KeyError, TypeError):
        return None


def as_json(fields: Fields) -> dict[str, Any]:
    return {key: each if isinstance(each, str) else _kind_as_json(each) for key, each in fields.items()}


def _kind_as_json(field: Image | Mask | Text | Clip | Annotation) -> dict[str, Any]:
    """Leaves out `full_range` unless it is set, so that a version without it can read the spec."""
    settings = {name: value for name, value in vars(field).items() if name != "full_range" or value}
    return {"kind": type(field).__name__, **settings}


def check_windows(value: Any) -> Windows:
    offset = checks.whole(-(2**31), 2**31)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        listed = {key: each for key, each in value.items() if isinstance(each, list | tuple | range | np.ndarray)}
        if len(listed) == len(value) and all(0 < len(each) <= MAX_WINDOW for each in listed.values()):
            try:
                return Fixed({key: tuple(map(offset, each)) for key, each in listed.items()})
            except Invalid:
                pass
    raise Invalid(
        f"a dict from a batch's keys to 1 to {MAX_WINDOW:,} offsets in whole steps, such as "
        '{"image": [-1, 0], "action": range(16)}. For seconds, take round(seconds * table.fps)'
    )
