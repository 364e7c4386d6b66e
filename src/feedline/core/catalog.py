"""An indexed dataset: the internal form of the public `Table`. It keeps no Python object per sample."""

import dataclasses
import functools
import os
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing
from feedline.core.errors import NoSuchColumn, OptionError, listed, shown
from feedline.core.files import Files
from feedline.core.members import Extract, Members, content_of
from feedline.core.ragged import Ragged
from feedline.core.recording import Recording
from feedline.core.texts import Rows, Texts

Column = NDArray[Any] | Texts | Files | Members | Ragged

OBJECTS = "__getitem__"
"""The only column of a dataset that is a Python object. It holds the indices."""
LAST = "the last row's "
"""Prefixes a column in `TerminalStates` that copies each episode's last value, so that later edits can be detected."""


class TerminalStates(NamedTuple):
    """The states that episodes ended in. They are not samples, and appear only as a transition's next state."""

    states: "Catalog"
    of_row: Rows
    """For each row, the index of the state in `states` that follows it, or -1."""


Finals = TerminalStates
"""The name of `TerminalStates` in tables that the first release pickled."""


@dataclasses.dataclass(frozen=True)
class Catalog:
    columns: dict[str, Column]
    """The first column of images is the one that a stream delivers by default."""
    classes: list[str] = dataclasses.field(default_factory=list)
    episode_keys: hashing.Words | None = None
    """For each row, a hash of its episode's first file name at the time of indexing."""
    finals: TerminalStates | None = None
    recording: Recording | None = None

    @functools.cached_property
    def images(self) -> dict[str, Files]:
        return {name: column for name, column in self.columns.items() if isinstance(column, Files)}

    @functools.cached_property
    def numbers(self) -> dict[str, NDArray[Any]]:
        return {name: column for name, column in self.columns.items() if isinstance(column, np.ndarray)}

    @property
    def object_labels(self) -> Ragged | None:
        """The column `labels`, if it has a class for each object. `classes` names it, unless there is a `label`."""
        labels = self.columns.get("labels")
        is_one = isinstance(labels, Ragged) and labels.values.ndim == 1 and labels.values.dtype.kind in "iu"
        return labels if isinstance(labels, Ragged) and is_one and "label" not in self.columns else None

    @property
    def is_of_objects(self) -> bool:
        return list(self.columns) == [OBJECTS]

    @property
    def first(self) -> Files:
        return next(iter(self.images.values()))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def shown(self, row: int) -> str:
        return (self.images and shown(self.first.path(row))) or f"Row {row}"

    def shown_member(self, column: Members, row: int) -> str:
        """Names a row's member. A sample's members share the start of their names, so only the image's is stored."""
        image = self.first.locators(np.array([row]))[0] if self.images else None
        if image is None or image.archive is None:
            return f"The .{shown(column.suffix)} member of row {row}"
        folder, name = os.path.split(self.shown(row))
        return f"{folder}/{name.partition('.')[0]}.{shown(column.suffix)}"

    def has_changed(self, name: str) -> bool:
        """Whether the user has edited this numeric column, so that its stored final states no longer match it."""
        if self.finals is None or (then := self.finals.states.numbers.get(LAST + name)) is None:
            return False
        rows = np.flatnonzero(self.finals.of_row >= 0)
        now = self.numbers.get(name)
        return now is None or not np.array_equal(now[rows], then[self.finals.of_row[rows]], equal_nan=True)

    def of_frames(self, name: str) -> Any:
        """Returns the column with its final states appended. A final state with no value repeats its last row's."""
        column: Any = self.columns[name]
        if self.finals is None:
            return column
        ends = None if self.has_changed(name) else self.finals.states.columns.get(name)
        if ends is None:
            rows, lasts = np.flatnonzero(self.finals.of_row >= 0), np.zeros(len(self.finals.states), np.int64)
            lasts[self.finals.of_row[rows]] = rows
            ends = column[lasts] if isinstance(column, np.ndarray) else column.take(lasts)
        if isinstance(column, np.ndarray):
            return np.concatenate([column, ends], dtype=column.dtype, casting="unsafe")
        return type(column).joined([column, ends])

    def canonical_name(self, name: str) -> str | None:
        """Returns the column's real name, or None. Case is ignored, and "image" also means the first image column."""
        if name in self.columns:
            return name
        matches = [own for own in self.columns if own.casefold() == name.casefold()]
        matches += [own for own, files in self.images.items() if name.casefold() in files.aliases]
        return matches[0] if matches else next(iter(self.images), None) if name == "image" else None

    def find(self, name: str, asker: str = "") -> str:
        if (own := self.canonical_name(name)) is None:
            start = f"{asker} names {name[:80]!r}, and there is no such" if asker else f"There is no {name[:80]!r}"
            raise NoSuchColumn(f"{start} column. The columns are {listed(self.columns)}.")
        return own

    def reached(self, name: str, asker: str = "") -> tuple[str, Column]:
        """Like `find`, with the column itself. It also takes a name that reaches into members, such as "json.width"."""
        if self.canonical_name(name) is None and self.images and self.first.homes[0].origin:
            for own in sorted(self.columns, key=len, reverse=True):
                column, path = self.columns[own], name[len(own) + 1 :]
                has_keys = isinstance(column, Members) and column.content in ("json", "npz")
                if isinstance(column, Members) and has_keys and path and name.lower().startswith(own + "."):
                    return f"{own}.{path}", dataclasses.replace(column, extract=Extract(path))
            if name.lower() == "cls" and "label" in self.columns:
                name = "label"
            elif content_of(name.lower()) == "pickle":
                raise NoSuchColumn(
                    f"{name[:80]!r} is no column: pickles are never loaded, since they can run code. Store those "
                    "members as .json or .npy."
                )
        own = self.find(name, asker)
        return own, self.columns[own]

    def take(self, rows: Rows) -> Self:
        columns = {
            name: column[rows] if isinstance(column, np.ndarray) else column.take(rows)
            for name, column in self.columns.items()
        }
        keys = None if self.episode_keys is None else self.episode_keys[rows]
        finals = self.finals and self.finals._replace(of_row=self.finals.of_row[rows])
        return type(self)(columns, list(self.classes), keys, finals, self.recording)

    def with_column(self, name: str, column: Column) -> Self:
        """Returns a copy with this column. A text `label` becomes classes, and `episode` adds `step` if missing."""
        classes, keys, more = self.classes, self.episode_keys, {}
        if isinstance(column, Ragged):
            if name in ("label", "episode"):
                raise OptionError(f"{name!r} takes one value for each row, and these vary in number. Use another name.")
            if name == "labels" and self.object_labels is not None and not _are_within(column.values, len(classes)):
                classes = []
        elif name == "label":
            if isinstance(column, Texts):
                column, classes = _numbered(column.tolist(), in_order=True)
            elif not _are_within(column, len(classes)):
                classes = []
        elif name == "episode":
            if not isinstance(column, np.ndarray):
                column = _numbered(column.tolist(), in_order=False)[0]
            firsts, episodes = np.unique(column, return_index=True, return_inverse=True, axis=0)[1:]
            # A log's frames have the same names in every episode, so the existing keys are mixed into the hash.
            starts = hashing.of_names(self.first.stable_names(firsts)) if self.images else firsts.astype(np.uint64)
            keys = (starts if keys is None else hashing.mix(starts ^ keys[firsts]))[episodes.ravel()]
            if "step" not in self.numbers:
                more["step"] = occurrences(episodes.ravel())
        finals = self.finals
        if finals and name in finals.states.images and column is not self.columns.get(name):
            others = {own: each for own, each in finals.states.columns.items() if own != name}
            finals = finals._replace(states=Catalog(others or {"": np.zeros(len(finals.states))}))
        return type(self)(self.columns | {name: column} | more, classes, keys, finals, self.recording)

    @classmethod
    def of(cls, columns: dict[str, Column]) -> Self:
        if len(set((lengths := {name: len(column) for name, column in columns.items()}).values())) > 1:
            raise ValueError(f"A catalog's columns must have one length; got {lengths}.")
        catalog = cls(columns)
        for name in ("label", "episode"):
            if name in columns:
                catalog = catalog.with_column(name, columns[name])
        return catalog


def occurrences(values: NDArray[Any]) -> Rows:
    """Returns, for each value, how many equal values come before it."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


def _numbered(texts: list[str], in_order: bool) -> tuple[Rows, list[str]]:
    distinct = sorted(set(texts)) if in_order else list(dict.fromkeys(texts))
    numbers = {text: number for number, text in enumerate(distinct)}
    return np.fromiter(map(numbers.__getitem__, texts), np.int64, len(texts)), distinct


def _are_within(labels: Column, classes: int) -> bool:
    return isinstance(labels, np.ndarray) and labels.dtype.kind in "iu" and labels.max(initial=0) < classes
