"""The fields of robot data, of videos and of annotated images, where the user has not spelled them out."""

import re
import zlib
from typing import Any

from feedline.core.catalog import Catalog
from feedline.core.clips import DEFAULT_FRAMES, Clip
from feedline.core.fields import Field, Fields, column_of
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec
from feedline.core.texts import Texts, encoded
from feedline.core.views import Camera, CameraMask, Image, Mask

_KIND_OF_FRAME = re.compile(r"images?|img|rgb|depths?|masks?|seg(mentation)?|[\W_]")


def defaults(spec: Spec, catalog: Catalog) -> Fields | None:
    """Returns the fields of a spec that has none, or None if the batch has the older keys of `images`."""
    recording = catalog.recording
    ragged = {name: column for name, column in catalog.columns.items() if isinstance(column, Ragged)}
    ragged = {name: column for name, column in ragged.items() if not column.is_on_request}
    if ragged and not (recording or (catalog.images and catalog.first.is_of_videos)):
        return _with_objects(spec, catalog, ragged)
    if not (recording or (catalog.images and catalog.first.is_of_videos and spec.images is None)):
        return None
    shown = list(catalog.images) if recording else list(catalog.images)[:1]
    fields: dict[str, Field] = {name: name for name in shown} if spec.images is None else dict(spec.images)
    for name, column in catalog.columns.items():
        is_wanted = name in catalog.numbers or name in ragged or (recording and isinstance(column, Texts))
        if is_wanted and not (recording and name in recording.hidden and name not in (spec.windows or ())):
            fields.setdefault(name, name)
    return fields


def default_images(catalog: Catalog) -> dict[str, str | Mask]:
    """Returns the first column of pictures under the key "image", and every column of masks under its own name."""
    masks = {name: Mask(name) for name, files in catalog.images.items() if files.is_mask}
    pictures = [name for name in catalog.images if name not in masks]
    return {**({"image": pictures[0]} if pictures else {}), **masks}


def _with_objects(spec: Spec, catalog: Catalog, ragged: dict[str, Ragged]) -> Fields:
    """A detection format gives its boxes and labels. Any other table gives all its numbers."""
    names = [*catalog.numbers, *ragged]
    if boxes := [name for name, column in ragged.items() if column.content == "boxes"]:
        names = boxes + ["labels"] * ("labels" in ragged)
    return {**(default_images(catalog) if spec.images is None else spec.images), **{name: name for name in names}}


def kind_of_files(name: str, catalog: Catalog) -> Field:
    """Returns the field for a column of files that is given by just its name."""
    files = catalog.images[name]
    if files.is_of_videos:
        return Clip(name, DEFAULT_FRAMES)
    is_depth = bool(catalog.recording and name in catalog.recording.depths)
    return Mask(name) if files.is_mask else Image(name, full_range=is_depth)


def with_cameras(fields: Fields) -> dict[str, Field]:
    """Gives each of a robot's cameras its own random numbers. Columns whose names differ only in words such as "rgb"
    and "depth" are one camera's.
    """
    result = dict(fields)
    for key, field in fields.items():
        if isinstance(field, Image | Mask):
            camera = 1 + zlib.crc32(encoded(_KIND_OF_FRAME.sub("", column_of(field).lower())))
            kind: Any = Camera if isinstance(field, Image) else CameraMask
            result[key] = kind(**vars(field) | {"camera": camera})
    return result
