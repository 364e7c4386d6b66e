"""The format of a source that is a dict of columns or a data frame."""

import dataclasses
import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import account, values
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, OptionError, listed
from feedline.core.files import Files
from feedline.core.ragged import Ragged
from feedline.core.texts import Texts
from feedline.formats import cells, column_types, media, tags
from feedline.formats.manifests import doubts, image_columns, labels, roles, roots, split_column, videos
from feedline.formats.manifests.labels import Label
from feedline.formats.manifests.roles import Roles
from feedline.formats.options import SourceOptions

OPTIONS = ("split", "root", "label", "types")
_SOURCE = "the table"


def recognizes(source: object) -> bool:
    return isinstance(source, Mapping) or (hasattr(source, "columns") and hasattr(source, "__getitem__"))


def read(source: Any, options: SourceOptions) -> Catalog:
    given, is_a_frame = _by_name(source), not isinstance(source, Mapping)
    return videos.read_as_either(lambda: _catalog(_Table(given, options, is_a_frame), options), options)


def _catalog(table: "_Table", options: SourceOptions) -> Catalog:
    root = options.root and roots.resolved(options.root)
    own = table.roles(root or os.getcwd())
    is_kept = split_column.chosen(_SOURCE, own.names, table.texts, options.split)
    label = table.label(own, is_kept)
    columns: dict[str, Column] = {}
    for at, name in enumerate(own.names):
        if at in own.images:
            with media.reading(media.of_type(own.kinds.get(at))):
                column: Column = table.files(at, root).holding(own.kinds.get(at, media.noun()))
        elif name == "label" and at == own.label:
            columns |= {"label": label.values} if label else {}
            continue
        else:
            column = table.column(at, own.kinds.get(at))
        if is_kept is not None:
            column = column[is_kept] if isinstance(column, np.ndarray) else column.take(np.flatnonzero(is_kept))
        is_taken = name == "index" or (name == "label" and label)
        is_taken = is_taken or (name in ("image", media.noun()) and at not in own.images)
        columns[f"source_{name}" if is_taken else name] = column
    for name, lists in table.lists.items():
        new = f"source_{name}" if name in ("index", "image", media.noun()) else name
        columns[new] = lists if is_kept is None else lists.take(np.flatnonzero(is_kept))
    if label and own.label is not None:
        columns["label"] = label.values
        if label.classes and len(np.unique(label.values)) > 1:
            doubts.about_label(_SOURCE, own.names[own.label], label, own.kinds.get(own.label), options)
    default, paths = own.names[own.images[0]], table.texts(own.images[0])
    if "" in paths and (is_kept is None or is_kept[paths.index("")]):
        account.doubt(
            f"Row {paths.index('')} of {_SOURCE} names no {media.noun()} in {default!r}. Leave such rows out."
        )
    if next(name for name, column in columns.items() if isinstance(column, Files)) != default and default in columns:
        columns = {default: columns[default]} | columns
    return dataclasses.replace(Catalog.of(columns), classes=label.classes if label else [])


def _by_name(source: Any) -> dict[str, Any]:
    """The columns, with "image" first. Names become text, since a frame without a header has numbers as names."""
    if hasattr(source, "collect_schema") and not hasattr(source, "height"):
        raise DataError("A lazy frame has no rows yet. Pass frame.collect().")
    keys = list(dict.fromkeys(source if isinstance(source, Mapping) else source.columns))
    given: dict[str, Any] = {}
    for at, key in sorted(enumerate(keys), key=lambda pair: pair[1] != "image"):
        name = ("/".join(filter(None, map(str, key))) if isinstance(key, tuple) else str(key)) or f"column{at + 1}"
        name = "label" if name.lower() == "label" and "label" not in keys and "label" not in given else name
        if name in given:
            raise DataError(f"The table has two columns named {name!r}. Rename one.")
        given[name] = source[key]
    return given


class _Table:
    """The columns that can be used, by position, with their paths still as text."""

    def __init__(self, given: dict[str, Any], options: SourceOptions, is_a_frame: bool) -> None:
        self._given, self._options, self._columns = given, options, dict[str, NDArray[Any] | list[str]]()
        self.lists: dict[str, Ragged] = {}
        """The columns with a varying number of entries, which can have no role."""
        names, rows = list(given), None
        self._kinds, _ = roles.declared(names, options)
        label = roles.position(options.label or "label", names)
        for at, (name, each) in enumerate(given.items()):
            kind = self._kinds.get(at) or (options.type_of("label") if at == label else None)
            try:
                if kind in ("text", "tags") or (at == label and kind is None and values.categories_of(each)):
                    column: NDArray[Any] | list[str] = values.as_texts(name, each, rows)
                else:
                    column = values.plain(name, each, rows, allows_gaps=is_a_frame or bool(options.split))
            except OptionError as error:
                if at == label:
                    raise OptionError(f"{error}{column_types.advice(name, 'tags', 'For lists of labels')}") from None
                is_the_image = name == "image" and "image" not in self._kinds.values()
                may_vary = kind in (None, "number") and not is_the_image and name != "episode"
                if may_vary and (lists := values.ragged(name, each, rows)) is not None:
                    self.lists[name], rows = dataclasses.replace(lists, is_on_request=is_a_frame), len(lists)
                    continue
                if not is_a_frame or kind or is_the_image:
                    raise
                account.note(f"The column {name!r} is left out, as it holds neither numbers, arrays nor texts.")
                continue
            self._columns[name], rows = column, len(column)
        self._names = list(self._columns)
        types = {name: kind for name, kind in (options.types or {}).items() if name not in self.lists}
        self._options = dataclasses.replace(options, types=types) if self.lists and options.types else options

    def texts(self, at: int) -> Sequence[str]:
        column = self._columns[name := self._names[at]]
        return column if isinstance(column, list) else values.as_texts(name, column, None)

    def roles(self, folder: str) -> Roles:
        names, options = self._names, self._options
        kinds, rest = roles.declared(names, options)
        asked = roles.position(options.label or "label", names)
        images = self._images(kinds, asked, folder)
        if options.label and asked is None:
            raise roles.no_such_column("label", options.label, _SOURCE, names)
        label = labels.named_by_options(names, kinds, asked if options.label else None, images)
        label = asked if label is None and asked not in images else label
        if label is None and options.root:
            others = [at for at in range(len(names)) if at not in images]
            label = labels.the_only_candidate(_SOURCE, names, others, self.texts)
        return roles.settle(Roles(names, images, label, kinds), rest, _SOURCE)

    def _images(self, kinds: dict[int, str], label: int | None, folder: str) -> list[int]:
        declared, noun = image_columns.declared(kinds), media.noun()
        found = []
        for at, (name, column) in enumerate(self._columns.items()):
            is_default = name == noun and noun not in kinds.values()
            if at in kinds:
                continue
            if isinstance(column, list) and (is_default or values.are_paths(column, media.has_extension)):
                found.append(at)
            elif is_default:
                if not (self._options.root and self._may_be_ids(at)):
                    remedy = f"If they are ids, pass root= the folder of the {noun}s."
                    raise OptionError(
                        f"The column {noun!r} must hold the paths of {noun}s; got {reprlib.repr(column)}. {remedy}"
                    )
                found.append(at)
        if noun in kinds.values():
            return list(dict.fromkeys([at for at in found if self._names[at] == noun] + declared + found))
        probes = {
            at: cells.probes(self.texts(at))
            for at in range(len(self._names))
            if not found and at != label and self._may_be_ids(at)
        }
        if self._options.root and not found:
            found = image_columns.find(_SOURCE, self._names, probes, {}, folder)
        if not found + declared:
            raise videos.NoPaths(
                f'A dict of columns needs an "image" that holds paths; this has {listed(self._given) or "nothing"}. '
                + image_columns.remedy(probes, folder)
            )
        return list(dict.fromkeys(sorted(found, key=lambda at: self._names[at] != noun) + declared))

    def _may_be_ids(self, at: int) -> bool:
        column = self._columns[self._names[at]]
        return isinstance(column, list) or (column.ndim == 1 and column.dtype.kind in "iu")

    def files(self, at: int, root: str | None) -> Files:
        name, paths = self._names[at], list(self.texts(at))
        return roots.files(name, paths, root, _row, is_given=True) if root and paths else values.files_of(name, paths)

    def column(self, at: int, kind: str | None) -> NDArray[Any] | Texts:
        column = self._columns[name := self._names[at]]
        if isinstance(column, np.ndarray):
            return column
        array = column_types.numbers(name, column, _row, kind=int) if kind == "number" else None
        return values.texts_of(name, column) if array is None else array

    def label(self, own: Roles, is_kept: NDArray[np.bool_] | None) -> Label | None:
        """The labels of the kept rows, with the classes of all rows."""
        if (at := own.label) is None:
            return None
        name, kind, column = self._names[at], own.kinds.get(at), self._columns[self._names[at]]
        if kind == "tags":
            label, gaps = Label(*tags.multi_hot(name, list(self.texts(at)))), np.zeros(len(column), bool)
        elif kind is None and (categorical := values.categories_of(self._given[name])):
            label, gaps = Label(*categorical), categorical[0] < 0
        elif isinstance(column, np.ndarray) or kind == "number":
            array = self.column(at, kind)
            assert isinstance(array, np.ndarray)
            label, gaps = Label(array, []), np.isnan(array).any(tuple(range(1, array.ndim)))
        else:
            values.texts_of(name, classes := sorted(set(column) - {""}))  # It refuses damaged text.
            numbers = {text: number for number, text in enumerate(classes)} | {"": -1}
            label = Label(np.fromiter(map(numbers.__getitem__, column), np.int64, len(column)), classes)
            gaps = label.values < 0
        if is_kept is not None and gaps[is_kept].all():
            account.note(f"The split {self._options.split!r} of {_SOURCE} has no labels.")
            return None
        values.refuse_empty_labels(gaps if is_kept is None else gaps & is_kept)
        if is_kept is None:
            return label
        kept = label.values[is_kept]  # pandas makes floats of whole numbers when some are missing.
        return Label(labels.whole_if_possible(kept) if gaps.any() else kept, label.classes)


def _row(row: int) -> str:
    return f"Row {row}"
