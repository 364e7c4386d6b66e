"""Giving a sheet's columns their types, as the option `types` says or as their cells suggest."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.catalog import Column
from feedline.core.errors import DataError, quoted
from feedline.core.values import ragged_of_json
from feedline.formats import column_types, plain_numbers
from feedline.formats.column_types import advice
from feedline.formats.manifests.sheet import Sheet

_LIST = re.compile(r"[\[(]([^\[\]()]+)[\])]")
_PADDED_OR_SIGNED = re.compile(r"-?0\d|\+")
_COARSE_FROM = 1024  # From here on, float32's steps are larger than 0.0001.


def column(sheet: Sheet, at: int, name: str, kind: str | None, key: str) -> Column:
    """`name` is the column's name in the result, and `key` its name in the option `types`."""
    try:
        array = None if kind in ("text", "tags") else numbers(sheet, at, name, kind, key)
    except DataError:
        if kind != "number" or (lists := ragged_of_json(name, list(sheet.texts(at)))) is None:
            raise
        return lists
    return column_types.texts(name, sheet.texts(at), sheet.where, sheet.is_json) if array is None else array


def numbers(sheet: Sheet, at: int, name: str, kind: str | None, key: str) -> NDArray[Any] | None:
    """Returns None for a column of text."""
    values, required = sheet.columns[at], int if kind == "number" else None
    if not sheet.is_json:
        array = _lists(values) if required or name == "label" else None
        if array is None:
            array = column_types.numbers(name, values, sheet.where, sheet.commas, required, key)
    elif required or not set(map(type, values)) <= {str, type(None)}:
        array = column_types.json_numbers(name, list(values), sheet.where, required, key)
    else:
        array = _quoted_numbers(sheet, at, name, key)
    if required and array is None:
        raise DataError(
            f"{sheet.where(0)}: types says that {key!r} holds numbers, and it has lists that are not all numbers, or "
            'differ in length. Give it the type "text" or "tags".'
        )
    return array if required or array is None else _narrowed(sheet, array, name, key)


def _lists(cells: Sequence[str]) -> NDArray[Any] | None:
    """Parses cells that are lists of numbers, all of one length, as Python and NumPy print them."""
    flat, length = list[str](), 0
    for cell in cells:
        items = found[1].replace(",", " ").split() if (found := _LIST.fullmatch(cell)) else []
        if not items or len(items) != (length := length or len(items)):
            return None
        flat += items
    with contextlib.suppress(ValueError, OverflowError):
        array = plain_numbers.parsed(flat, commas=False, as_floats=False).reshape(-1, length)
        return None if np.isnan(array).any() else array
    return None


def _quoted_numbers(sheet: Sheet, at: int, name: str, key: str) -> NDArray[Any] | None:
    """JSON strings are text, unless all are numbers that lose nothing as such. Some programs quote every value."""
    cells = sheet.texts(at)
    gaps = {""} if name == "label" else plain_numbers.NOTHING
    filled = (cell for cell in cells if cell.lower() not in gaps)
    is_numeric = all(column_types.VALUE.fullmatch(cell) and not _PADDED_OR_SIGNED.match(cell) for cell in filled)
    if not is_numeric or column_types.IDENTIFIER.search(name) or column_types.spelled_alike(cells):
        return None
    array = column_types.numbers(name, cells, sheet.where, key=key)
    if array is not None and name != "episode":
        row = next(row for row, cell in enumerate(cells) if cell.lower() not in gaps)
        account.doubt(
            f"{sheet.where(row)}: {key!r} holds strings such as {quoted(cells[row])}, which are read as numbers."
            f"{advice(key, 'text', 'To keep them as text')}{advice(key, 'number')}"
        )
    return array


def _narrowed(sheet: Sheet, array: NDArray[Any], name: str, key: str) -> NDArray[Any]:
    """Narrows floats, with a doubt if that merges values such as times. Computed ones, with all their digits, may."""
    narrow = column_types.narrowed(array)
    if narrow.dtype != array.dtype and array.ndim == 1:
        large = np.unique(array[np.isfinite(array) & ((array >= _COARSE_FROM) | (array <= -_COARSE_FROM))])
        merged = np.flatnonzero(np.diff(large.astype(np.float32)) == 0)
        if len(merged) and (np.array_equal(large.round(6), large) or (array[1:] >= array[:-1]).all()):
            one, other = large[merged[0] : merged[0] + 2].tolist()
            account.doubt(
                f"{sheet.where(int(np.argmax(array == other)))}: {name!r} is read as float32, in which {other} equals "
                f"{one}.{advice(key, 'number', 'To keep float64')}"
            )
    return narrow
