"""The format of a source that is a dict of columns or a data frame."""

from collections.abc import Mapping
from typing import Any

from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, listed
from feedline.core.files import Files
from feedline.core.values import column_of
from feedline.formats.options import SourceOptions


def recognizes(source: object) -> bool:
    return isinstance(source, Mapping) or (hasattr(source, "columns") and hasattr(source, "__getitem__"))


def read(source: Any, options: SourceOptions) -> Catalog:
    names = sorted(source if isinstance(source, Mapping) else source.columns, key=lambda name: name != "image")
    columns: dict[str, Column] = {}
    for name in names:
        rows = len(next(iter(columns.values()))) if columns else None
        own = name.lower() if isinstance(name, str) and name.lower() == "label" and "label" not in names else name
        columns[own] = column_of(own, source[name], rows, holds_images=name == "image")
    if not any(isinstance(column, Files) for column in columns.values()):
        raise DataError(f'A dict of columns needs an "image" that holds paths; this has {listed(names) or "nothing"}.')
    return Catalog.of(columns)
