"""Which of a table's columns is the label, and what its classes are."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.errors import DataError, NoSuchColumn, listed, shown
from feedline.formats.arrow import schemas, values
from feedline.formats.manifests import headers
from feedline.formats.options import SourceOptions

NO_LABEL = -1
_MAX_BYTES = 1 << 34


def named(schema: pa.Schema, name: str, option: str) -> str:
    """The column that an option names. Letter case is ignored, as it is wherever users name columns."""
    matches = [own for own in schema.names if own == name] or [
        n for n in schema.names if n.casefold() == name.casefold()
    ]
    if not matches:
        raise NoSuchColumn(
            f"{option} names {name[:80]!r}, and there is no such column. The columns are {listed(schema.names)}."
        )
    return str(matches[0])


def chosen(schema: pa.Schema, usable: Sequence[str], options: SourceOptions) -> str | None:
    """The column among `usable` to make the label of. Tags are left to `formats/labelling.py`."""
    if "tags" in (options.types or {}).values():
        return None
    if options.label:
        return named(schema, options.label, "label")
    by_name = {name.casefold(): name for name in reversed(usable)} | {name: name for name in usable}
    if "label" in schema.names or "label" in by_name:
        return by_name.get("label")
    declared = [name for name in schemas.class_names(schema) if name in usable]
    if len(declared) > 1:
        account.doubt(
            f"The columns {listed(declared, 5)} all hold classes, and {declared[0]!r} is taken as the label. Choose "
            "with label=."
        )
    usual = (by_name[name] for name in headers.LABEL_NAMES if name in by_name)
    return next(iter(declared), None) or next((name for name in usual if _can_be_a_label(schema, name)), None)


def _can_be_a_label(schema: pa.Schema, name: str) -> bool:
    return not schemas.is_list(schema.field(name).type)  # It may have an item for each of an image's objects.


def classes_of(table: pa.Table, name: str, options: SourceOptions) -> list[str]:
    """The classes of this column, in label order. Plain numbers have none."""
    if declared := schemas.class_names(table.schema).get(name):
        return declared
    if schemas.is_categorical(table.schema, name):
        found = [each for chunk in table[name].chunks for each in chunk.dictionary.to_pylist()]
        return list(dict.fromkeys(map(_composed, filter(None, found))))
    items = _items(table, name, options)
    is_text = schemas.is_text(items.type)
    return sorted(set(map(_composed, filter(None, pc.unique(items).to_pylist())))) if is_text else []


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _items(table: pa.Table, name: str, options: SourceOptions) -> pa.ChunkedArray:
    """The column's values, or those of its lists."""
    items = values.plain(table[name])
    items = values.plain(pc.list_flatten(items)) if schemas.is_list(items.type) else items
    is_text = "text" in (options.type_of(name), options.type_of("label")) or pa.types.is_temporal(items.type)
    is_declared = name in schemas.class_names(table.schema)
    return items.cast(pa.large_string()) if is_text and not is_declared and not schemas.is_list(items.type) else items


def label_of(source: str, table: pa.Table, name: str, options: SourceOptions) -> tuple[NDArray[Any], list[str]] | None:
    """Returns the label and its classes, or None for lists that make neither tags nor an array."""
    classes, items = classes_of(table, name, options), _items(table, name, options)
    column = values.plain(table[name])
    is_a_list, is_text = schemas.is_list(column.type), schemas.is_text(items.type)
    if not classes and not is_text and (is_a_list or not pa.types.is_integer(items.type) or not items.null_count):
        numbers = values.column(name, table[name])
        if isinstance(numbers, np.ndarray) and len(gaps := np.argwhere(np.isnan(numbers))):
            raise DataError(
                f"Row {gaps[0, 0]} of {shown(source)} has no {name!r}. Fill it in, or choose another with label=."
            )
        return (numbers, []) if isinstance(numbers, np.ndarray) else None
    if is_text:
        distinct, positions = pc.unique(items), {each: at for at, each in enumerate(classes)}
        own = [positions.get(_composed(each or "")) for each in distinct.to_pylist()]
        items = pa.array(own, pa.int64()).take(pc.index_in(items, distinct))
    if items.null_count and not is_a_list:
        report = account.note if name in schemas.class_names(table.schema) else account.doubt
        report(
            f"In {shown(source)}, {items.null_count:,} rows have no {name!r}, and get the label {NO_LABEL}. To leave "
            'them out, load table[table["label"] >= 0].'
        )
    numbers = np.array(items.cast(pa.int64()).fill_null(NO_LABEL).to_numpy())
    if classes and numbers.max(initial=0) >= len(classes):
        raise DataError(
            f"In {shown(source)}, {name!r} has the label {numbers.max()}, and only {len(classes):,} class names. "
            "Correct its ClassLabel."
        )
    return (_multi_hot(name, column, numbers, len(classes)) if is_a_list else numbers), classes


def _multi_hot(name: str, lists: pa.ChunkedArray, numbers: NDArray[np.int64], classes: int) -> NDArray[np.float32]:
    if 4 * len(lists) * classes > _MAX_BYTES:
        raise DataError(f"{name!r} has {classes:,} different tags, too many for an array. Choose another with label=.")
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    hot = np.zeros((len(lists), classes), np.float32)
    hot[rows[numbers >= 0], numbers[numbers >= 0]] = 1
    return hot
