"""Concatenating several sources into one catalog, in the order given."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.catalog import LAST, Catalog, Column, TerminalStates
from feedline.core.errors import DataError, listed, shown
from feedline.core.files import Files
from feedline.core.members import Members
from feedline.core.ragged import Ragged
from feedline.core.texts import Texts
from feedline.formats import column_types, labelling, tags
from feedline.formats.robots import mixing

_SPACES = {"stored": "pixels of the stored image", "upright": "pixels of the upright image", "fractions": "fractions"}


def joined(parts: Sequence[Catalog], names: Sequence[str]) -> Catalog:
    """Concatenates catalogs. Classes are merged by name, and episodes are renumbered consecutively."""
    if not any(part.columns for part in parts):
        raise DataError(f"{shown(names[0])} is cut short or damaged, or is an empty archive. Give one with samples.")
    names = [name for name, part in zip(names, parts, strict=True) if part.columns]
    parts = [part for part in parts if part.columns]  # The others are empty archives.
    if len(parts) == 1:
        return parts[0]
    from feedline.formats import archive_classes

    parts = archive_classes.labelled(parts, names)
    if len({bool(part.images) for part in parts}) > 1:
        raise DataError(f"Only some of {listed(names, 3)} have images. Load them separately.")
    if all(len(part.images) == 1 for part in parts):  # Manifests may each have their own name for the images.
        [first] = parts[0].images
        parts = [_with_images_named(first, part) for part in parts]
    elif parts[0].images and not set.intersection(*(set(part.images) for part in parts)):
        raise DataError(f"{listed(names, 3)} have no column of images in common. Load them separately.")
    columns = [part.columns for part in parts]
    made: dict[str, Column] = {}
    for name in dict.fromkeys(name for each in columns for name in each):
        found = [each.get(name) for each in columns]
        if all(isinstance(each, Members | None) for each in found):  # A sample may lack a member, and so may a shard.
            some = next(each for each in found if isinstance(each, Members))
            pieces = zip(found, parts, strict=True)
            made[name] = Members.joined(
                [each if isinstance(each, Members) else some.absent(len(part)) for each, part in pieces]
            )
        elif lacking := [source for source, each in zip(names, columns, strict=True) if name not in each]:
            if name == "label":
                raise DataError(f"{shown(lacking[0])} has no labels, and other sources do. Load them separately.")
            if name == "dataset_index" and any(part.recording for part in parts):
                continue  # It is numbered afresh.
            account.doubt(f"The column {name!r} is left out, since it is not in {listed(lacking, 3)}.")
        elif name == "label" and all(part.classes and part.numbers[name].ndim == 2 for part in parts):
            # Tags: each source has a column for each of its own.
            classes = tags.in_order({tag for part in parts for tag in part.classes})
            parts = [labelling.with_classes(part, tuple(classes)) for part in parts]
            made[name] = np.concatenate([part.numbers[name] for part in parts])
        else:
            made[name] = _column(name, [each[name] for each in columns], names)
    # macOS decomposes the accents in file names, and other systems do not.
    classes = sorted({unicodedata.normalize("NFC", name) for part in parts for name in part.classes})
    if all(part.classes == parts[0].classes for part in parts):
        classes = parts[0].classes
    elif unnamed := [source for source, part in zip(names, parts, strict=True) if not part.classes]:
        raise DataError(
            f"The labels of {shown(unnamed[0])} are numbers, and others are names. Give all one kind, or pass "
            'types={"label": "text"} to take the numbers as names.'
        )
    elif all(part.object_labels is not None for part in parts):
        longest = max((part.classes for part in parts), key=len)
        if all(part.classes == longest[: len(part.classes)] for part in parts):  # No label needs a new number.
            classes = longest
        renumbered = [labelling.with_classes(part, tuple(classes)).columns["labels"] for part in parts]
        made["labels"] = _column("labels", renumbered, names)
    elif beyond := [
        name
        for name, part in zip(names, parts, strict=True)
        if part.numbers["label"].ndim == 1 and part.numbers["label"].max(initial=0) >= len(part.classes)
    ]:
        raise DataError(f"{shown(beyond[0])} has a label that its classes do not name. Set its classes.")
    else:
        made["label"] = np.concatenate(
            [labelling.with_classes(part, tuple(classes)).numbers["label"] for part in parts]
        )
    if "episode" not in made:
        return Catalog(made, classes)
    episodes, count = [], 0
    for part in parts:
        distinct, own = np.unique(part.numbers["episode"], return_inverse=True, axis=0)
        episodes.append(own.ravel() + count)
        count += len(distinct)
    keys = np.concatenate([part.episode_keys for part in parts if part.episode_keys is not None])
    whole = Catalog(made | {"episode": np.concatenate(episodes)}, classes, keys, _terminal_states(parts, made))
    return mixing.mixed(whole, parts) if any(part.recording for part in parts) else whole


def _with_images_named(new: str, part: Catalog) -> Catalog:
    """Renames the part's only column of images, in its final states too."""

    def renamed(catalog: Catalog) -> Catalog:
        columns = {new if name in part.images else name: each for name, each in catalog.columns.items()}
        return dataclasses.replace(catalog, columns=columns)

    finals = part.finals and part.finals._replace(states=renamed(part.finals.states))
    return dataclasses.replace(renamed(part), finals=finals)


def _terminal_states(parts: Sequence[Catalog], kept: dict[str, Column]) -> TerminalStates | None:
    own = [part.finals for part in parts if part.finals]
    if not own:
        return None
    shared = [
        name
        for name in own[0].states.columns
        if name.removeprefix(LAST) in kept and all(name in each.states.columns for each in own)
    ]
    states = {name: _column(name, [each.states.columns[name] for each in own], [name] * len(own)) for name in shared}
    links, count = [], 0
    for part in parts:
        links.append(
            np.where(part.finals.of_row < 0, -1, part.finals.of_row + count) if part.finals else np.full(len(part), -1)
        )
        count += len(part.finals.states) if part.finals else 0
    return TerminalStates(Catalog(states or {"": np.zeros(count)}), np.concatenate(links))


def _column(name: str, pieces: list[Any], sources: Sequence[str]) -> Column:
    kinds = [_kind(piece) for piece in pieces]
    for kind, source in zip(kinds, sources, strict=True):
        if kind != kinds[0]:
            raise DataError(
                f"The column {name!r} holds {kinds[0]} in {shown(sources[0])} and {kind} in {shown(source)}. "
                "Correct one, or index each and remove that column."
            )
    if isinstance(pieces[0], Files | Texts | Ragged):
        return type(pieces[0]).joined(pieces)
    numbers: NDArray[Any] = np.concatenate(pieces)
    # A column of floats can be all zeros in one source, and so be read as whole numbers there.
    return numbers if any(piece.dtype == numbers.dtype for piece in pieces) else column_types.narrowed(numbers)


def _kind(column: Column) -> str:
    if isinstance(column, np.ndarray):
        return "numbers" if column.ndim == 1 else f"arrays of shape {column.shape[1:]}"
    if isinstance(column, Ragged):
        entries: str = column.content or "numbers"
        entries += f" of shape {column.values.shape[1:]}" if column.values.ndim > 1 else ""
        return f"lists of {entries}" + (f", in {_SPACES[column.space]}," if column.content else "")
    if isinstance(column, Members):
        return "members of shards"
    return ("videos" if column.is_of_videos else "images") if isinstance(column, Files) else "text"
