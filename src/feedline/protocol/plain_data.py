"""Nested dicts, lists, tuples, text, bytes, numbers, arrays and tensors, in a form that is safe to read from anyone.

The first part is msgpack. Each large array is a further part, so that it can stay where it is in memory.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from feedline.protocol import tensors
from feedline.protocol.batch_layout import SMALL_BYTES, Parts

_TUPLE, _ARRAY, _SCALAR, _TENSOR, _LARGE_INT = range(5)
"""The codes of msgpack's extension types. Saved states hold them, so they must never change."""
_BUILTINS: tuple[Any, ...] = (str, bytes, int, float, list)


def encoded(value: object, in_one_part: bool = False) -> Parts:
    """Raises `TypeError` with the name of a type that is not plain data. Subclasses come back as their base types."""
    parts: Parts = []

    def stored(data: NDArray[np.uint8]) -> bytes | int:
        if in_one_part or data.nbytes < SMALL_BYTES:
            return data.tobytes()
        parts.append(data)
        return len(parts)

    def other(thing: Any) -> object:
        if isinstance(thing, np.ndarray | np.generic) and thing.dtype.kind in "biufcmMSU":
            data = stored(np.ascontiguousarray(thing).reshape(-1).view(np.uint8))
            code = _ARRAY if isinstance(thing, np.ndarray) else _SCALAR
            return msgpack.ExtType(code, pack([data, thing.dtype.str, list(thing.shape)]))
        if tensors.is_ordinary(thing):
            contents, form = tensors.taken_apart(thing)
            return msgpack.ExtType(_TENSOR, pack([stored(contents), *form]))
        if isinstance(thing, tuple):
            return msgpack.ExtType(_TUPLE, pack(list(thing)))
        if isinstance(thing, int) and not -(2**63) <= thing < 2**64:
            return msgpack.ExtType(_LARGE_INT, hex(thing).encode())
        if isinstance(thing, Mapping):
            return dict(thing)
        for kind in _BUILTINS:
            if isinstance(thing, kind):
                return str.__str__(thing) if kind is str else kind(thing)
        raise TypeError(type(thing).__qualname__)

    pack = functools.partial(msgpack.packb, default=other, strict_types=True, unicode_errors="surrogatepass")
    return [np.frombuffer(pack(value), np.uint8), *parts]


def decoded(parts: Sequence[Any]) -> Any:
    """Large arrays share the memory of their parts."""

    def other(code: int, data: bytes) -> object:
        if code == _LARGE_INT:
            return int(data, 16)
        if code == _TUPLE:
            return tuple(unpack(data))
        contents, dtype, shape, *strides = unpack(data)
        buffer = parts[contents] if isinstance(contents, int) else bytearray(contents)
        if code == _TENSOR:
            return tensors.put_together(buffer, dtype, shape, *strides)
        array = np.frombuffer(buffer, dtype).reshape(shape)
        return array if code == _ARRAY else array[()]

    unpack = functools.partial(msgpack.unpackb, ext_hook=other, strict_map_key=False, unicode_errors="surrogatepass")
    return unpack(parts[0])
