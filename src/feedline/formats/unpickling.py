"""Reading pickles of plain values and NumPy arrays, without running any code that they name.

Each allowed name maps to a stand-in of ours, because NumPy's constructors trust whatever a file says of an array.
"""

import io
import math
import pickle
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMBERS = re.compile(r"b1|[iu][1248]|f[248]")


class Forbidden(Exception):
    """The pickle names a global that is not allowed."""


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class _Dtype:
    def __init__(self, code: Any, *_: Any) -> None:
        self._code, self._order = _text(code), "="

    def __setstate__(self, state: Any) -> None:
        self._order = _text(state[1])

    def resolved(self) -> np.dtype[Any] | None:
        """The NumPy dtype, or None if it is not numeric."""
        return np.dtype(self._code).newbyteorder(self._order) if _NUMBERS.fullmatch(self._code) else None  # type: ignore[arg-type]


class Array:
    """The stand-in for a pickled `ndarray`. `values` is None if the array is not numeric."""

    def __init__(self, *_: Any) -> None:
        self.values: NDArray[Any] | None = None

    def __setstate__(self, state: Any) -> None:
        shape, kind, is_fortran, data = state[-4:]
        self.values = _values(data, kind, shape, "F" if is_fortran else "C")


def _values(data: Any, kind: _Dtype, shape: Any, order: Any) -> NDArray[Any] | None:
    dtype = kind.resolved()
    if dtype is None:
        return None
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError("an array's data does not fit its shape")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _from_buffer(data: Any, kind: _Dtype, shape: Any, order: Any, *_: Any) -> Array:
    array = Array()
    array.values = _values(data, kind, shape, "F" if order == "F" else "C")
    return array


def _scalar(kind: _Dtype, data: Any) -> Any:
    values = _values(data, kind, (), "C")
    return None if values is None else values.item()


def _bytes(text: Any = "", encoding: Any = "latin1") -> bytes:
    """The stand-in for `_codecs.encode`, through which Python 3 pickles an array's data under protocol 2."""
    if not isinstance(text, str) or encoding not in ("latin1", "latin-1"):
        raise Forbidden(f"the codec {encoding!r:.40}")
    return text.encode("latin-1")


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): Array,
    ("numpy", "dtype"): _Dtype,
    ("numpy.core.multiarray", "_reconstruct"): Array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _bytes,
    ("__builtin__", "bytes"): _bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (known := _ALLOWED.get((module.replace("numpy._core", "numpy.core"), name))) is None:
            raise Forbidden(f"{module}.{name}"[:200])
        # A new wrapper each time, since a pickle can set attributes on whatever it is given.
        return lambda *arguments: known(*arguments)


def loads(data: bytes) -> Any:
    """Unpickles, with Python 2's strings as bytes. Raises `Forbidden`, or any other exception for damaged data."""
    return _Unpickler(io.BytesIO(data), encoding="bytes").load()


def numbers(value: Any, depth: int = 0) -> NDArray[Any] | None:
    """Converts nested lists and arrays to one array. Returns None unless they are numbers of one shape."""
    if isinstance(value, Array):
        return value.values
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        parts = [numbers(each, depth + 1) for each in value] if depth < 4 else [None]
        if any(part is None for part in parts):
            return None
        value = parts
    try:
        array = np.array(value)
    except (ValueError, OverflowError):
        return None
    return array if array.dtype.kind in "biuf" else None
