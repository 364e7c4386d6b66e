"""The `subset` option: a pair of fractions, or rows."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.core.checks import Invalid
from feedline.core.texts import Rows

_RULE = "an array of rows counted from 0, a mask, or a tuple of rising fractions such as (0.0, 0.9)"


@dataclasses.dataclass(frozen=True, repr=False)
class ChosenRows:
    """An array that can be compared and hashed, as everything in a spec can. `np.asarray` gives the rows."""

    _data: bytes
    _mask_length: int = 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Rows:
        return np.frombuffer(self._data, "<i8").astype(dtype or np.int64, copy=bool(copy))

    def __len__(self) -> int:
        return len(self._data) // 8

    def __repr__(self) -> str:
        return f"<{len(self):,} rows>"


Subset = tuple[float, float] | ChosenRows


def check(value: Any) -> Subset:
    """Also accepts the output of `as_json`."""
    if isinstance(value, ChosenRows):
        return value
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if isinstance(value, tuple) or (is_pair and any(isinstance(each, float) for each in value)):
        if is_pair and all(isinstance(each, numbers.Real) for each in value) and 0 <= value[0] < value[1] <= 1:
            return float(value[0]), float(value[1])
        raise Invalid(_RULE)
    saved = value if isinstance(value, Mapping) else {"rows": value}
    try:
        rows, mask_length = np.asarray(saved["rows"]), int(saved.get("mask_length", 0))
    except (KeyError, ValueError, TypeError, RuntimeError, OverflowError):
        raise Invalid(_RULE) from None
    if rows.ndim == 1 and rows.dtype == bool:
        rows, mask_length = np.flatnonzero(rows), len(rows)
    if rows.ndim == 1 and not len(rows):
        raise Invalid("at least one row, and this is empty")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.astype(np.int64).min() < 0 or not 0 <= mask_length < 2**62:
        raise Invalid(_RULE)
    return ChosenRows(rows.astype("<i8").tobytes(), mask_length)


def as_json(subset: Subset | None) -> Any:
    if isinstance(subset, ChosenRows):
        return {"rows": np.asarray(subset).tolist(), "mask_length": subset._mask_length}
    return subset


def for_upload(subset: Subset | None) -> tuple[bytes, int]:
    """Returns the rows as little-endian int64, and their mask's length. They may be too large for one message."""
    return (subset._data, subset._mask_length) if isinstance(subset, ChosenRows) else (b"", 0)
