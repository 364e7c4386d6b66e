"""A column from the values that a user has in Python."""

import dataclasses
import datetime
import json
import os
import reprlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Column
from feedline.core.errors import OptionError
from feedline.core.files import Files, can_be_a_name, has_image_extension
from feedline.core.ragged import Ragged
from feedline.core.texts import Texts

Values = TypeVar("Values", NDArray[Any], list[str])
_PATHS = (str, bytes, os.PathLike)
_NUMBERS = (int, float, np.number, np.bool_)
_RULE = "numbers, arrays that differ at most in length, texts or paths, one for each row"


def column_of(name: object, values: Any, rows: int | None, holds_images: bool = False) -> Column:
    """Copies the values into a column. A single value is repeated, if the number of `rows` is known."""
    if not isinstance(name, str) or not name or name == "index":
        raise OptionError(f'A column\'s name must be a text, and not "index", which batches use; got {name!r:.80}.')
    try:
        column = plain(name, values, rows, allows_gaps=hasattr(values, "to_frame"))
    except OptionError:
        if holds_images or (lists := ragged(name, values, rows)) is None:
            raise
        return lists
    if isinstance(column, list) and (holds_images or are_paths(column)):
        return files_of(name, column)
    if holds_images:
        raise OptionError(f"The column {name!r} must hold the paths of images; got {reprlib.repr(values)}.")
    if name == "label":
        refuse_empty_labels(np.isnan(column) if isinstance(column, np.ndarray) else [not text for text in column])
    return texts_of(name, column) if isinstance(column, list) else column


def ragged(name: str, values: Any, rows: int | None) -> Ragged | None:
    """Copies lists of numbers or of arrays. Returns None unless they differ in nothing but their length."""
    try:
        arrays = [_entries(each) for each in (values.to_list() if hasattr(values, "to_list") else values)]
        joined = np.concatenate([each for each in arrays if len(each)] or arrays)
    except (ValueError, TypeError, RuntimeError):
        return None
    if joined.dtype.kind not in "biuf" or joined.dtype.itemsize > 8:
        return None
    counts = _checked(name, np.array(list(map(len, arrays))), rows)
    return Ragged.of(np.ascontiguousarray(joined, joined.dtype.newbyteorder("=")), counts)


def _entries(row: Any) -> NDArray[Any]:
    array = np.asarray(row)
    return np.array(array.tolist()) if array.dtype.kind == "O" else array  # pandas nests arrays of objects.


def ragged_of_json(name: str, cells: list[str]) -> Ragged | None:
    """Like `ragged`, for lists that are written as JSON. An empty cell is an empty list."""
    try:
        return ragged(name, [json.loads(cell or "[]") for cell in cells], None) if any(cells) else None
    except (ValueError, RecursionError):
        return None


def in_place_of(old: Ragged, name: str, values: Any) -> Column:
    """New values for a ragged column. They keep its meaning, such as boxes in fractions of the image."""
    new = ragged(name, values, len(old))
    if new is not None and not len(new.values):
        return dataclasses.replace(old, values=old.values[:0], starts=new.starts)
    if not old.content:
        return column_of(name, values, len(old)) if new is None else new
    shape = old.values.shape[1:]
    if new is None or new.values.ndim != old.values.ndim or new.values.shape[1:][-1:] != shape[-1:]:
        raise OptionError(
            f"The column {name!r} holds {old.content}, so each row needs an array of shape {('n', *shape)}; got "
            f"{reprlib.repr(values)}. To store something else, delete the column first."
        )
    return dataclasses.replace(old, values=new.values.astype(old.values.dtype, copy=False), starts=new.starts)


def refuse_empty_labels(gaps: Any) -> None:
    if np.any(gaps):
        raise OptionError(f"The label of row {np.argwhere(gaps)[0, 0]} is empty. Fill it in, or leave that row out.")


def categories_of(values: Any) -> tuple[NDArray[np.int64], list[str]] | None:
    """The codes and names of a pandas Categorical or a polars Enum. A missing value has the code -1."""
    dtype = getattr(values, "dtype", None)
    if type(dtype).__name__ == "CategoricalDtype":
        codes = getattr(values, "cat", values).codes
    elif type(dtype).__name__ == "Enum":
        codes = values.to_physical().cast(int).fill_null(-1)
    else:
        return None
    return np.array(codes, np.int64), list(map(str, values.dtype.categories))


def plain(name: str, values: Any, rows: int | None, allows_gaps: bool = False) -> NDArray[Any] | list[str]:
    """Copies the values as numbers or as texts. `allows_gaps` makes a missing value NaN or an empty text."""
    values = _repeated(values, rows)
    try:
        # NumPy would turn a mix of numbers and texts into all texts, and hide the mistake.
        if not (isinstance(values, list | tuple) and any(issubclass(kind, _PATHS) for kind in set(map(type, values)))):
            array = np.asarray(values)
            if array.dtype.kind == "O" and array.ndim == 1 and not any(isinstance(each, _PATHS) for each in array):
                values = array.tolist()
                array = np.asarray(_with_nan(values) if allows_gaps else values)
            if array.ndim and array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
                return _checked(name, np.array(array, array.dtype.newbyteorder("="), order="C"), rows)
            if array.ndim != 1:
                raise ValueError
            values = (array.astype(str) if array.dtype.kind == "M" else array).tolist()
    except OptionError:
        raise
    except (ValueError, TypeError, RuntimeError):
        raise OptionError(f"The column {name!r} must hold {_RULE}; got {reprlib.repr(values)}.") from None
    return _checked(name, _strings(name, values, allows_gaps), rows)


def as_texts(name: str, values: Any, rows: int | None) -> list[str]:
    """Writes any values as text. A missing one is empty, a whole number has no point, and a list becomes JSON."""
    values = _repeated(values, rows)
    try:
        items = next((getattr(values, way)() for way in ("tolist", "to_list") if hasattr(values, way)), values)
        texts = list(map(_as_text, items))
    except (ValueError, TypeError):
        raise OptionError(f"The column {name!r} must hold {_RULE}; got {reprlib.repr(values)}.") from None
    return _checked(name, texts, rows)


def _as_text(value: Any) -> str:
    if isinstance(value, _PATHS):
        return str(os.fsdecode(value))
    if isinstance(value, list | tuple | set | dict | np.ndarray):
        items = sorted(value) if isinstance(value, set) else value.tolist() if isinstance(value, np.ndarray) else value
        return json.dumps(items, ensure_ascii=False, default=str)
    if _is_missing(value):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else str(value)


def are_paths(texts: list[str], has_extension: Callable[[str], bool] = has_image_extension) -> bool:
    filled = [text for text in texts[:: len(texts) // 64 + 1] if text]
    return 2 * sum(has_extension(text) and "\n" not in text for text in filled) > len(filled)


def files_of(name: str, paths: list[str]) -> Files:
    try:
        return Files.of_paths(paths)
    except ValueError:
        row = next(row for row, path in enumerate(paths) if path and not can_be_a_name(path))
        raise _odd_row(name, paths, row) from None


def texts_of(name: str, texts: list[str]) -> Texts:
    try:
        return Texts.of_any(texts)
    except ValueError:
        row = next(row for row, text in enumerate(texts) if text and not can_be_a_name(text.replace("\0", " ")))
        raise _odd_row(name, texts, row) from None


def _repeated(values: Any, rows: int | None) -> Any:
    return [values] * rows if rows is not None and (isinstance(values, _PATHS) or np.isscalar(values)) else values


def _checked(name: str, column: Values, rows: int | None) -> Values:
    if rows is not None and len(column) != rows:
        raise OptionError(f"The column {name!r} has {len(column):,} values for {rows:,} rows. Give one for each.")
    return column


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def _with_nan(values: list[Any]) -> list[Any]:
    """Puts NaN for the missing values among numbers."""
    is_numeric = any(isinstance(each, _NUMBERS) and not _is_missing(each) for each in values)
    return [np.nan if _is_missing(each) else each for each in values] if is_numeric else values


def _strings(name: str, values: Any, allows_gaps: bool) -> list[str]:
    if set(map(type, values)) <= {str}:
        return list(values)
    accepted = (*_PATHS, datetime.date, datetime.time)
    odd = [
        row
        for row, value in enumerate(values)
        if not isinstance(value, accepted) and not (allows_gaps and _is_missing(value))
    ]
    if 2 * len(odd) > len(values):
        odd = [row for row, value in enumerate(values) if not isinstance(value, _NUMBERS)] or odd
    if odd:
        raise _odd_row(name, values, odd[0])
    return list(map(_as_text, values))


def _odd_row(name: str, values: Any, row: int) -> OptionError:
    return OptionError(
        f"The column {name!r} must hold {_RULE}, and row {row} has {reprlib.repr(values[row])}. "
        "Correct it, or leave that row out."
    )
