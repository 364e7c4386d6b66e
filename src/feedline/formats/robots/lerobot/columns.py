"""What each column of a data file is, and its values in the type and shape that LeRobot's items have."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.formats.arrow import schemas, values
from feedline.formats.robots.lerobot.info import Feature

BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_KINDS = {np.dtype(code).name: np.dtype(code).kind for code in "?bhilBHILefd"}
_SHORTEST_SIDE, _MOST_WIDENED = 8, 1024
_LIMIT_OF_FLOAT32 = np.float64(2**24)
"""Beyond it, as in a time since 1970, float32 cannot tell even whole numbers apart."""


def innermost(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return innermost(kind.value_type) if schemas.is_list(kind) else kind


def holds_frames(name: str, kind: pa.DataType, feature: Feature, embeds_files: bool) -> bool:
    """Whether a column is a camera's: files, paths of files, or arrays of pixels."""
    is_array = schemas.is_list(getattr(kind, "storage_type", kind)) and schemas.is_number(innermost(kind))
    if feature.dtype in ("image", "video"):
        return embeds_files or is_array or (feature.dtype == "image" and schemas.is_text(kind))
    is_named_so = "image" in name or "depth" in name or feature.is_depth
    sides = [length for length in feature.shape if length >= _SHORTEST_SIDE]
    bands = math.prod(feature.shape) // math.prod(sides)
    if is_array and len(sides) == 2 and len(feature.shape) <= 3 and bands in (1, 3, 4):
        return is_named_so or (feature.dtype == "uint8" and len(feature.shape) == 3)
    return embeds_files and is_named_so


def needs_full_range(name: str, kind: pa.DataType, feature: Feature) -> bool:
    """Whether a camera's frames would lose their values as 8-bit RGB."""
    is_grey = len(feature.shape) == 2 or 1 in feature.shape
    is_wide = feature.dtype in _KINDS.keys() - {"uint8"} or pa.types.is_floating(innermost(kind))
    return feature.is_depth or ("depth" in name and is_grey) or is_wide


def of(name: str, column: pa.ChunkedArray, feature: Feature) -> NDArray[Any] | None:
    """Returns None unless the column is numbers of one shape. That is the declared one, if the values fit it."""
    if not isinstance(array := values.column(name, column), np.ndarray):
        return None
    shape = (1,) if name in BOOKKEEPING else feature.shape
    if shape and math.prod(shape) == array[0].size and (array.ndim <= 2 or shape == (1,)):
        array = array.reshape(len(array), *() if shape == (1,) else shape)
    if name in BOOKKEEPING and array.ndim > 1:
        return None
    if name in BOOKKEEPING[1:] and array.dtype != np.int64:
        return np.where((array >= 0) & (array < 2**62) & (array == np.rint(array)), array, -1).astype(np.int64)
    kind = "f" if name == "timestamp" else "i" if name in BOOKKEEPING else _KINDS.get(feature.dtype, array.dtype.kind)
    with np.errstate(all="ignore"):
        return _as_in_an_item(array, kind)


def _as_in_an_item(array: NDArray[Any], kind: str) -> NDArray[Any]:
    """LeRobot's items have bool, int64 and float32. Values that this would spoil keep a type that holds them."""
    if kind != "f":
        whole = array.dtype if array.dtype.kind in "iu" and array[0].size > _MOST_WIDENED else np.int64
        if np.array_equal(cast := array.astype(bool if kind == "b" else whole, copy=False), array):
            return cast
    is_large = array.dtype != np.float32 and (np.isfinite(array) & (np.abs(array) >= _LIMIT_OF_FLOAT32)).any()
    return array.astype(np.float64 if is_large else np.float32, copy=False)


def not_given(name: str, rows: int) -> NDArray[Any]:
    """A bookkeeping column that is yet to be made."""
    return np.full(rows, np.nan, np.float32) if name == "timestamp" else np.full(rows, -1)
