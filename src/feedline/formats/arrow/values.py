"""An Arrow column as numbers or as text."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.texts import Texts
from feedline.formats.arrow import schemas

_ROWS_AT_ONCE = 1 << 14


def plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values without a dictionary or an extension type, and with text in the type that all functions take."""
    if isinstance(values.type, pa.BaseExtensionType):
        return plain(pa.chunked_array([chunk.storage for chunk in values.chunks], values.type.storage_type))
    if schemas.is_text(values.type):
        return values.cast(pa.large_string())
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def column(name: str, stored: pa.ChunkedArray) -> NDArray[Any] | Texts:
    """Numbers keep their type. Lists of one length become an array, and other lists become JSON text."""
    values = items = plain(stored)
    shape = [len(values)]
    while schemas.is_list(items.type) and not items.null_count:
        lengths = pc.unique(pc.list_value_length(items)).to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            break
        items, shape = plain(pc.list_flatten(items)), shape + lengths
    if schemas.is_number(items.type):
        if isinstance(stored.type, pa.FixedShapeTensorType):
            shape[1:] = stored.type.shape
        return _numbers(name, items).reshape(shape)
    if schemas.is_list(values.type):
        account.note(f"The column {name!r} holds lists that make no array, so it is read as JSON text.")
        return Texts.of([json.dumps(each, default=str) for each in group] for group in _groups(values, []))
    return texts(values)


def _numbers(name: str, values: pa.ChunkedArray) -> NDArray[Any]:
    if values.null_count:
        account.note(f"The column {name!r} has {values.null_count:,} nulls, which are read as NaN.")
    if pa.types.is_decimal(values.type) or (values.null_count and not pa.types.is_floating(values.type)):
        values = values.cast(pa.float64(), safe=False)
    return np.array(values.to_numpy())  # A copy, since a table's numbers can be changed in place.


def _groups(values: pa.ChunkedArray, null: object) -> Iterator[list[Any]]:
    for start in range(0, len(values), _ROWS_AT_ONCE):
        yield [null if each is None else each for each in values.slice(start, _ROWS_AT_ONCE).to_pylist()]


def texts(values: pa.ChunkedArray) -> Texts:
    """A null becomes an empty text."""
    values = values.cast(pa.large_string())
    if pc.any(pc.match_substring(values, "\0")).as_py():
        return Texts.of_any(text for group in _groups(values, "") for text in group)
    return Texts.of(_groups(values, ""))
