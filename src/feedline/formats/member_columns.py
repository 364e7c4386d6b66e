"""Reading the members of shards that `label` or `types` name, since those options need the values in the table."""

import dataclasses
import functools
import json
import unicodedata
from typing import Any

import numpy as np

from feedline.core import urls
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, OptionError, shown
from feedline.core.members import Members, stacked
from feedline.core.texts import Texts
from feedline.formats import column_types, tar_index
from feedline.formats.options import SourceOptions
from feedline.storage import indexes, members
from feedline.storage.indexes import Index, Tick


def applied(catalog: Catalog, options: SourceOptions, kept_for: str | None = None) -> tuple[Catalog, SourceOptions]:
    """Makes ordinary columns of those members, and returns the options that are left to apply.

    `kept_for` is the tar whose rows are the catalog's. The values are then kept beside its index.
    """
    label = catalog.reached(options.label, "label")[1] if options.label else None
    if options.label and isinstance(label, Members):
        kind = options.type_of(options.label)
        if kind != "tags":
            column = _column(catalog, label, kind or options.type_of("label"), True, kept_for)
            catalog = dataclasses.replace(catalog, classes=[]).with_column("label", column)
        options = options.without("label")
    for name, kind in (options.types or {}).items():
        own, column = catalog.reached(name, "types")
        if isinstance(column, Members):
            catalog = catalog.with_column(own, _column(catalog, column, kind, False, kept_for))
    return catalog, options


def _values(catalog: Catalog, column: Members, kept_for: str | None) -> list[Any]:
    where = functools.partial(catalog.shown_member, column)
    is_small = len(column) < tar_index.FEWEST_TO_KEEP and not urls.is_url(kept_for or "")
    if kept_for is None or is_small or column.content in ("npy", "npz"):
        return members.all_values(column, where)

    def make(tick: Tick) -> Index:
        codes: dict[str, int] = {}
        rows = [codes.setdefault(json.dumps(each), len(codes)) for each in members.all_values(column, where, tick)]
        return Index(f"[{','.join(codes)}]", [np.array(rows, np.int32)])

    index = indexes.kept(
        kept_for, "column-" + tar_index.digest_of(column.suffix, column.encoding, column.extract), make
    )
    return list(map(json.loads(index.facts).__getitem__, index.arrays[0].tolist()))


def texts(catalog: Catalog, column: Members, kept_for: str | None) -> list[str]:
    as_text = dataclasses.replace(column, extract=column.extract._replace(as_text=True))
    return [text or "" for text in _values(catalog, as_text, kept_for)]


def _column(catalog: Catalog, column: Members, kind: str | None, is_label: bool, kept_for: str | None) -> Column:
    def where(row: int) -> str:
        return catalog.shown_member(column, row)

    is_json, is_text, path = column.content == "json", kind not in (None, "number"), column.extract.path
    if column.content == "bytes" or (is_json and is_label and not path):
        raise OptionError(
            f"A whole .{shown(column.suffix)} member cannot be a label or have a type. Name a text or a number, such "
            'as "cls" or "json.label".'
        )
    if column.content in ("npy", "npz") or (is_json and not is_text):
        values = _values(catalog, column, kept_for)
    else:
        values = texts(catalog, column, kept_for)
        values = values if is_json else [text.strip() for text in values]
    if is_label and (
        gaps := [row for row, value in enumerate(values) if value is None or (type(value) is str and not value)]
    ):
        lack = f"has no value for {path[:80]!r}" if path else "is missing or empty"
        raise DataError(f"{where(gaps[0])} {lack}, and label needs it in every sample. Correct label=, or that member.")
    if set(map(type, values)) == {str}:
        if kind or is_json:  # A string in JSON is text, whatever it looks like, unless `types` converts it.
            return Texts.of_any(unicodedata.normalize("NFC", text) for text in values)
        return column_types.column("label" if is_label else column.suffix, values, where, allows_nul=True)
    if is_json:
        return column_types.from_json("label" if is_label else path, values, where)
    if not isinstance(array := stacked(values), np.ndarray):
        raise DataError(
            f"The .{shown(column.suffix)} members are not all arrays of one shape, as a table's column must be."
        )
    return array
