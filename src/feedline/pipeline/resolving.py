"""Checking a spec's names against a dataset's columns."""

import dataclasses

import numpy as np

from feedline.core.annotations import Annotation
from feedline.core.catalog import Catalog
from feedline.core.clips import Clip
from feedline.core.errors import OptionError, listed
from feedline.core.fields import Field, Text, annotations_of, column_of
from feedline.core.members import Members
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec, check_options_for_pictures, state_prefixes
from feedline.core.views import Image, Images, Mask, views_of
from feedline.pipeline import batch_ops, default_fields
from feedline.pipeline.annotations import resolving as annotations

TRANSITION_KEYS = ("reward", "terminated", "truncated", "discount")


def resolved(spec: Spec, catalog: Catalog) -> Spec:
    """Returns the spec with each column's real name. In `fields`, only numbers and members remain plain names."""
    if (given := default_fields.defaults(spec, catalog) if spec.fields is None else spec.fields) is None:
        spec = dataclasses.replace(spec, images=_images(spec, catalog))
    else:
        fields = {key: _field(each, catalog) for key, each in given.items()}
        fields = default_fields.with_cameras(fields) if catalog.recording else fields
        spec = dataclasses.replace(spec, images=None, fields=annotations.linked(fields, catalog))
        annotations.check(spec, catalog)
    _check_clips(spec, catalog)
    if spec.image_transform is not None and not (views_of(spec) or catalog.is_of_objects):
        raise OptionError("image_transform is set, and this stream has no images. Leave it out, or name an image.")
    check_options_for_pictures(spec)
    spec = batch_ops.resolved(spec, catalog, numbers_of(spec, catalog))
    spec = dataclasses.replace(spec, follow=_followed(spec, catalog))
    members = members_of(spec, catalog)
    if windowed := [key for key in spec.windows or () if key in members]:
        raise OptionError(
            f"windows names {windowed[0]!r}, which is read from the shards one sample at a time. Store it in the table "
            "first, as in table[name] = table[name]."
        )
    views = [view.key for view in views_of(spec)]
    _check_keys(
        spec, [*views, *numbers_of(spec, catalog), *texts_of(spec, catalog), *members, *annotations_of(spec.fields)]
    )
    return spec


def numbers_of(spec: Spec, catalog: Catalog) -> dict[str, str]:
    """Returns the column behind each numeric key of a resolved spec."""
    if spec.fields is None:
        return {name: name for name in catalog.numbers}
    return {key: each for key, each in spec.fields.items() if isinstance(each, str) and each in catalog.numbers}


def texts_of(spec: Spec, catalog: Catalog) -> dict[str, str]:
    """Returns the column behind each key whose texts come from the table."""
    fields, members = spec.fields or {}, members_of(spec, catalog)
    return {key: each.column for key, each in fields.items() if isinstance(each, Text) and key not in members}


def members_of(spec: Spec, catalog: Catalog) -> dict[str, Members]:
    """Returns the column behind each key whose values a worker reads from shards."""
    found = {}
    for key, each in (spec.fields or {}).items():
        if isinstance(column := catalog.reached(column_of(each))[1], Members):
            found[key] = dataclasses.replace(column, extract=column.extract._replace(as_text=isinstance(each, Text)))
    return found


def _field(field: Field, catalog: Catalog) -> Field:
    column, values = catalog.reached(column_of(field), "fields")
    if isinstance(field, Annotation) or isinstance(values, Ragged):
        return annotations.field_of(field, column, values)
    if isinstance(values, Members):
        if isinstance(field, str):
            return column
        if isinstance(field, Text) and values.content in ("text", "class", "json"):
            return Text(column)
        raise OptionError(f"fields has {field}, and that column holds .{values.suffix} members. Give just its name.")
    if isinstance(field, str):
        if column in catalog.images:
            return default_fields.kind_of_files(column, catalog)
        return column if column in catalog.numbers else Text(column)
    if isinstance(field, Clip) and column not in catalog.images:
        raise OptionError(
            f"fields has {field}, and that column holds no videos. If it has their paths, pass "
            f'types={{{column!r}: "video"}}.'
        )
    if column in catalog.numbers or (isinstance(field, Image | Mask) and column not in catalog.images):
        holds = "numbers" if column in catalog.numbers else "text"
        remedy = "or another column" if holds == "numbers" else f'or if those are paths, types={{{column!r}: "image"}}'
        if holds == "numbers" and catalog.numbers[column].ndim > 2 and not isinstance(field, Text):
            kind = "mask" if isinstance(field, Mask) else "image"
            remedy = f'or to read its arrays as {kind}s, pass types={{{column!r}: "{kind}"}}'
        raise OptionError(f"fields has {field}, and that column holds {holds}. Give just its name, {remedy}.")
    return dataclasses.replace(field, column=column)


def _check_clips(spec: Spec, catalog: Catalog) -> None:
    views = views_of(spec)
    clips = {view.column: view.key for view in views if view.clip}
    for view in views:
        files = catalog.images[view.column]
        if not view.clip and (files.is_of_videos or view.column in clips):
            raise OptionError(f"{view.column!r} is a column of videos. Name it in fields, as Clip({view.column!r}, 8).")
        if view.clip and files.has_sequences:
            raise OptionError(
                f"Clip takes a column of whole videos, and each row of {view.column!r} is one frame. Pass "
                f"windows={{{view.key!r}: range({view.clip.frames})}} instead."
            )
        if view.clip and any(file.archive or file.is_remote for file in files.locators(np.arange(1))):
            raise OptionError(
                f"The videos of {view.column!r} are in an archive or at a URL, and Clip reads only files on a disk. "
                "Unpack or download them."
            )
    windowed = [view.key for view in views if view.key in (spec.windows or ())]
    if clips and (spec.stack > 1 or spec.transitions or windowed):
        option = "stack" if spec.stack > 1 else "transitions" if spec.transitions else f"a window for {windowed[0]!r}"
        raise OptionError(f"{option} takes frames from other rows, and a Clip has its own frames. Leave {option} out.")


def _check_keys(spec: Spec, keys: list[str]) -> None:
    if unknown := [key for key in spec.windows or () if key not in keys]:
        raise OptionError(f"windows names {unknown[0]!r}, which is no key of the batch. Those are {listed(keys)}.")
    if spec.transitions and (clashing := [key for key in spec.windows or () if key in TRANSITION_KEYS]):
        raise OptionError(
            f"windows names {clashing[0]!r}, which transitions=True sets. Give the column another key with fields=."
        )
    added = {f"{prefix}{key}_is_pad": "windows" for key in spec.windows or () for prefix in state_prefixes(spec)}
    added |= {"valid": "pad_last"} if spec.pad_last else {}
    if spec.transitions and spec.fields is not None:
        added |= {key: "transitions" for key in TRANSITION_KEYS if spec.fields.get(key) != key}
        added |= {f"next_{key}": "transitions" for key in keys}
    if taken := [key for key in keys if key in added]:
        raise OptionError(
            f"{added[taken[0]]} adds the key {taken[0]!r}, which the batch has already. Rename that with fields=."
        )


def _followed(spec: Spec, catalog: Catalog) -> tuple[str, ...]:
    """Returns the real names of the columns in `follow`. A source with no images also follows "state"."""
    names = [catalog.find(name, "follow") for name in spec.follow]
    in_batch = numbers_of(spec, catalog).values()
    if catalog.recording and spec.transitions:
        names += [name for name in catalog.recording.observations if name in in_batch]
    names += ["state"] * ("state" in in_batch and not catalog.images)
    for name in names:
        if name not in catalog.numbers or (spec.transitions and name in ("reward", "terminated", "truncated")):
            raise OptionError(f"follow names {name!r}. It takes columns of numbers that a transition does not set.")
        if name not in in_batch:
            raise OptionError(f"follow names {name!r}, and fields leaves it out. Add it there.")
    return tuple(dict.fromkeys(names))


def _images(spec: Spec, catalog: Catalog) -> Images:
    images: dict[str, str | Mask] = {}
    default = default_fields.default_images(catalog)
    for view in views_of(dataclasses.replace(spec, images=default) if spec.images is None else spec):
        column = catalog.canonical_name(view.column)
        if column is None or column not in catalog.images:
            raise OptionError(
                f"images names {view.column[:80]!r}, which is no column of images. "
                f"Those are {listed(catalog.images) or 'none'}. If it holds paths, say so with types=."
            )
        if view.key in catalog.numbers:
            raise OptionError(f"images has the key {view.key!r}, which a column of numbers has too. Choose another.")
        if view.mask:
            images[view.key] = dataclasses.replace(view.mask, column=column)
        else:
            images[view.key] = Mask(column) if catalog.images[column].is_mask else column
    return images
