"""Reading pickles of plain values and NumPy arrays, and running nothing.

Each allowed name leads to a stand-in of ours. NumPy's own constructors would believe whatever a file says of an array.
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
    """The pickle names something that is not on the list."""


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class _Type:
    def __init__(self, code: Any, *_: Any) -> None:
        self._code, self._order = _text(code), "="

    def __setstate__(self, state: Any) -> None:
        self._order = _text(state[1])

    def resolved(self) -> np.dtype[Any] | None:
        """None unless it is a type of numbers."""
        return np.dtype(self._code).newbyteorder(self._order) if _NUMBERS.fullmatch(self._code) else None  # type: ignore[arg-type]


class Array:
    """`values` is None if they are no numbers."""

    def __init__(self, *_: Any) -> None:
        self.values: NDArray[Any] | None = None

    def __setstate__(self, state: Any) -> None:
        shape, kind, is_fortran, data = state[-4:]
        self.values = _values(data, kind, shape, "F" if is_fortran else "C")


def _values(data: Any, kind: _Type, shape: Any, order: Any) -> NDArray[Any] | None:
    dtype = kind.resolved()
    if dtype is None:
        return None
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError("an array's data does not fit its shape")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _from_buffer(data: Any, kind: _Type, shape: Any, order: Any, *_: Any) -> Array:
    array = Array()
    array.values = _values(data, kind, shape, "F" if order == "F" else "C")
    return array


def _scalar(kind: _Type, data: Any) -> Any:
    values = _values(data, kind, (), "C")
    return None if values is None else values.item()


def _bytes(text: Any = "", encoding: Any = "latin1") -> bytes:
    """How Python 3 writes an array's data under protocol 2."""
    if not isinstance(text, str) or encoding not in ("latin1", "latin-1"):
        raise Forbidden(f"the codec {encoding!r:.40}")
    return text.encode("latin-1")


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): Array,
    ("numpy", "dtype"): _Type,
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
        # Made anew each time, since a pickle can set attributes on whatever it is given.
        return lambda *arguments: known(*arguments)


def loads(data: bytes) -> Any:
    """Python 2's texts come as bytes. Raises `Forbidden`, or any other exception if it is damaged."""
    return _Unpickler(io.BytesIO(data), encoding="bytes").load()


def numbers(value: Any, depth: int = 0) -> NDArray[Any] | None:
    """Nested lists and arrays as one array; None unless they are numbers of one shape."""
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
