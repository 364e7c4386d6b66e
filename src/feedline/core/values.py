"""A column from the values that a user has in Python."""

import os
import reprlib
from typing import Any

import numpy as np

from feedline.core.catalog import Column
from feedline.core.errors import OptionError
from feedline.core.files import Files, can_be_a_name, has_image_extension
from feedline.core.texts import Texts

_PATHS = (str, bytes, os.PathLike)
_RULE = "numbers, arrays of one shape, texts or paths, one for each row"


def column_of(name: object, values: Any, rows: int | None, holds_images: bool = False) -> Column:
    """Copies the values into a column. A single value is repeated, if the number of `rows` is known."""
    if not isinstance(name, str) or not name or name == "index":
        raise OptionError(f'A column\'s name must be a text, and not "index", which batches use; got {name!r:.80}.')
    if rows is not None and (isinstance(values, _PATHS) or np.isscalar(values)):
        values = [values] * rows
    column = _converted(name, values, holds_images)
    if holds_images and not isinstance(column, Files):
        raise OptionError(f"The column {name!r} must hold the paths of images; got {reprlib.repr(values)}.")
    if name == "label" and not isinstance(column, Files):
        gaps = np.isnan(column) if isinstance(column, np.ndarray) else [not text for text in column.tolist()]
        if np.any(gaps):
            raise OptionError(
                f"The label of row {np.argwhere(gaps)[0, 0]} is empty. Fill it in, or leave that row out."
            )
    if rows is not None and len(column) != rows:
        raise OptionError(f"The column {name!r} has {len(column):,} values for {rows:,} rows. Give one for each.")
    return column


def _converted(name: str, values: Any, holds_images: bool) -> Column:
    try:
        # NumPy would turn a mix of numbers and texts into all texts, and hide the mistake.
        if not (isinstance(values, list | tuple) and any(issubclass(kind, _PATHS) for kind in set(map(type, values)))):
            array = np.asarray(values)
            if array.dtype.kind == "O" and array.ndim == 1 and not any(isinstance(each, _PATHS) for each in array):
                values = array.tolist()
                array = np.asarray(values)
            if array.ndim and array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
                return np.array(array, array.dtype.newbyteorder("="), order="C")
            if array.ndim != 1:
                raise ValueError
            values = (array.astype(str) if array.dtype.kind == "M" else array).tolist()
    except (ValueError, TypeError, RuntimeError):
        raise OptionError(f"The column {name!r} must hold {_RULE}; got {reprlib.repr(values)}.") from None
    return _of_texts(name, values, holds_images)


def _of_texts(name: str, values: Any, holds_images: bool) -> Column:
    odd = [row for row, value in enumerate(values) if not isinstance(value, _PATHS)]
    if 2 * len(odd) > len(values):
        odd = [row for row, value in enumerate(values) if not isinstance(value, int | float | np.number)] or odd
    if not odd:
        texts = [str(os.fsdecode(value)) for value in values]
        filled = [text for text in texts[:: len(texts) // 64 + 1] if text]
        are_paths = holds_images or 2 * sum(map(has_image_extension, filled)) > len(filled)
        try:
            return Files.of_paths(texts) if are_paths else Texts.of_any(texts)
        except ValueError:
            checked = texts if are_paths else [text.replace("\0", "") for text in texts]
            odd = [row for row, text in enumerate(checked) if text and not can_be_a_name(text)]
    raise OptionError(
        f"The column {name!r} must hold {_RULE}, and row {odd[0]} has {reprlib.repr(values[odd[0]])}. "
        "Correct it, or leave that row out."
    )
