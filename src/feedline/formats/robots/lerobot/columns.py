"""What each column of a data file is, and its values in the type and shape that info.json declares."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.formats.arrow import schemas, values
from feedline.formats.robots.lerobot.info import Feature

BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_NUMBERS = {np.dtype(code).name: np.dtype(code) for code in "?bhilBHILefd"}
_SHORTEST_SIDE = 8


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
    is_wide = feature.dtype in _NUMBERS.keys() - {"uint8"} or pa.types.is_floating(innermost(kind))
    return feature.is_depth or ("depth" in name and is_grey) or is_wide


def of(name: str, column: pa.ChunkedArray, feature: Feature) -> NDArray[Any] | None:
    """Returns None unless the column is numbers of one shape. The stored type or shape stays if the declared one
    cannot hold the values.
    """
    if not isinstance(array := values.column(name, column), np.ndarray):
        return None
    if name in BOOKKEEPING and array.size != len(array):
        return None
    if name in BOOKKEEPING or (feature.shape and math.prod(feature.shape) * len(array) == array.size):
        is_scalar = name in BOOKKEEPING or feature.shape == (1,)
        if is_scalar or array.ndim <= 2:
            array = array.reshape(len(array), *() if is_scalar else feature.shape)
    if name in BOOKKEEPING[1:]:
        is_given = np.isfinite(array) & (array >= 0) & (array < 2**62) & (array == np.rint(array))
        return array if array.dtype == np.int64 else np.where(is_given, array, -1).astype(np.int64)
    declared = _NUMBERS.get(feature.dtype, array.dtype)
    with np.errstate(all="ignore"):
        cast = array.astype(declared, copy=False)
    return cast if cast is array or declared.kind == "f" or np.array_equal(cast, array) else array


def not_given(name: str, rows: int) -> NDArray[Any]:
    """A bookkeeping column that is yet to be made."""
    return np.full(rows, np.nan, np.float32) if name == "timestamp" else np.full(rows, -1)
