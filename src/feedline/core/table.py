"""The index of a dataset, as users see and change it."""

import contextlib
import dataclasses
import functools
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.core.catalog import Catalog
from feedline.core.errors import NoSuchColumn, OptionError, listed, warn
from feedline.core.members import Members, stacked
from feedline.core.ragged import Ragged
from feedline.core.texts import Rows
from feedline.core.values import categories_of, column_of, in_place_of, refuse_empty_labels

_ROOMY_CHARACTERS = 1 << 26


class Table:
    """A row for each sample, from `feedline.index`. Filter it, relabel it or add columns, and pass it to `load`.

    >>> import feedline
    >>> table = feedline.index({"image": ["a.jpg", "b.jpg", "c.jpg"], "speed": [0.0, 4.0, 9.0]})
    >>> table = table[table["speed"] > 1]
    >>> table["label"] = ["slow", "fast"]
    >>> len(table), table.classes, table["label"].tolist()
    (2, ['fast', 'slow'], [1, 0])
    """

    def __init__(self, _catalog: Catalog, /) -> None:
        if not isinstance(_catalog, Catalog):
            raise OptionError("Make a Table with feedline.index(source), which also takes a dict of columns.")
        self._catalog = _catalog

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self._catalog.columns)

    @property
    def classes(self) -> list[str]:
        """The name of each label; empty if there are none."""
        return list(self._catalog.classes)

    @classes.setter
    def classes(self, names: Iterable[str]) -> None:
        of_objects = self._catalog.object_labels
        labels = self._catalog.numbers.get("label", np.empty(0)) if of_objects is None else of_objects.values
        classes = [str(name) for name in names] if isinstance(names, Iterable) and not isinstance(names, str) else None
        if classes is None or (classes and (labels.dtype.kind not in "biu" or labels.max(initial=0) >= len(classes))):
            raise OptionError(f'classes must have a name for each whole number in "label"; got {reprlib.repr(names)}.')
        now = {name: label for label, name in enumerate(classes)}
        if moved := [name for label, name in enumerate(self.classes) if now.get(name, label) != label]:
            warn(
                f"Setting classes renames the labels, so the samples of {moved[0]!r} now have another class's name. To "
                "renumber them instead, use feedline.index(table, classes=names)."
            )
        self._catalog = dataclasses.replace(self._catalog, classes=classes)

    @property
    def fps(self) -> float | None:
        """The steps in a second of a robot dataset, or None if the source does not say."""
        recording = self._catalog.recording
        return recording.fps if recording else None

    @property
    def stats(self) -> dict[str, dict[str, NDArray[Any]]]:
        """The statistics that a robot dataset stores, such as `stats["action"]["mean"]`. Filters do not change them."""
        stored = self._catalog.recording.stats if self._catalog.recording else {}
        return {column: {name: _statistic(each) for name, each in own.items()} for column, own in stored.items()}

    def __len__(self) -> int:
        return len(self._catalog)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._catalog.canonical_name(name) is not None

    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...  # type: ignore[overload-overlap]

    @overload
    def __getitem__(self, key: ArrayLike | slice) -> "Table": ...

    def __getitem__(self, key: Any) -> Any:
        """A column by its name, or a new table of the rows that a mask, an array of rows or a slice picks.

        Numbers can be changed in place. Texts and paths are a read-only copy: assign the whole column. So are a
        shard's other members, such as "txt" or "json.width", which are read each time that they are asked for. A column
        with a varying number of entries, such as "boxes", is a read-only array of arrays.
        """
        if not isinstance(key, str):
            return Table(self._catalog.take(self._rows(key)))
        _, column = self._catalog.reached(key)
        if isinstance(column, np.ndarray):
            return column
        if isinstance(column, Ragged):
            values = column.values.view()
            values.flags.writeable = False
            array = np.fromiter(dataclasses.replace(column, values=values).tolist(), object, len(column))
        else:
            array = _read(self._catalog, column) if isinstance(column, Members) else _array_of(column.tolist())
        array.flags.writeable = False
        return array

    def __setitem__(self, name: str, values: Any) -> None:
        catalog = self._catalog
        name = (isinstance(name, str) and catalog.canonical_name(name)) or name
        categorical = categories_of(values) if name == "label" and name not in catalog.images else None
        if categorical:
            values, classes = categorical
            refuse_empty_labels(values < 0)
            catalog = dataclasses.replace(catalog, classes=classes)
        if isinstance(name, str) and isinstance(old := catalog.columns.get(name), Ragged):
            self._catalog = catalog.with_column(name, in_place_of(old, name, values))
            return
        column = column_of(name, values, len(self), holds_images=name in catalog.images)
        self._catalog = catalog.with_column(name, column)

    def __delitem__(self, name: str) -> None:
        catalog = self._catalog
        name = catalog.find(str(name))
        if list(catalog.images) == [name] or len(catalog.columns) == 1:
            raise OptionError(f"{name!r} is the only column with images or states, and a table needs one.")
        self._catalog = Catalog(
            {own: column for own, column in catalog.columns.items() if own != name},
            [] if name == ("label" if catalog.object_labels is None else "labels") else catalog.classes,
            None if name == "episode" else catalog.episode_keys,
            catalog.finals,
            catalog.recording,
        )

    def __repr__(self) -> str:
        return f"<feedline.Table: {len(self):,} rows of {listed(self.columns)}>"

    def _rows(self, key: Any) -> Rows:
        try:
            picker = key if isinstance(key, slice) else np.asarray(key, None if np.size(key) else np.int64)
            if isinstance(picker, slice) or picker.ndim == 1:
                return np.arange(len(self))[picker]
            problem = f"got {reprlib.repr(key)}"
        except (IndexError, ValueError, TypeError) as error:
            problem = str(error)
        raise OptionError(
            f"Pick from these {len(self):,} rows with a mask of that length, an array of rows or a slice, or pick a "
            f"column by its name; {problem}."
        )


def _statistic(value: Any) -> NDArray[Any]:
    array = np.array(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _array_of(texts: list[str]) -> NDArray[Any]:
    # A NumPy array of str pads every row to the longest text, which can waste a lot of memory. The padding is NUL, so
    # it also drops any at the end of a text.
    padded = max(map(len, texts), default=0) * len(texts)
    fits = padded <= max(_ROOMY_CHARACTERS, 4 * sum(map(len, texts))) and "\0" not in "".join(texts)
    return np.array(texts, str if fits else object)


def _read(catalog: Catalog, column: Members) -> NDArray[Any]:
    """Reads a column of members. A missing value is an empty text among texts, NaN among numbers, or else None."""
    values = column.read(functools.partial(catalog.shown_member, column))
    kinds, path = set(map(type, values)) - {type(None)}, column.extract.path
    if path and values and not kinds:
        raise NoSuchColumn(f"No .{column.suffix} member has a value for the key {path[:80]!r}. Check its spelling.")
    if kinds == {str} or column.content == "text":
        return _array_of([text or "" for text in values])
    if path and kinds == {list}:
        with contextlib.suppress(ValueError):
            if (array := np.array(values)).dtype.kind in "biuf":
                return array
    joined = stacked(values)
    return joined if isinstance(joined, np.ndarray) else np.fromiter(values, object, len(values))


def catalog_of(table: Table) -> Catalog:
    return table._catalog
