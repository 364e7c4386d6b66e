"""Where a batch's arrays lie in its buffer, and how its texts and lists travel."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from feedline.core.texts import decoded

Field = tuple[str, str, list[int], int]
"""Name, NumPy type, shape, and offset in bytes."""
TEXT, PACKED = "text", "|V1"
"""The types of a column of texts in a message, and of a buffer's bytes that stand for a list."""


def size(field: Field) -> int:
    return math.prod(field[2]) * np.dtype(field[1]).itemsize


def extent(fields: Sequence[Field]) -> int:
    """How many of the buffer's bytes are in use."""
    return max((field[3] + size(field) for field in fields), default=0)


def arrays(columns: Sequence[tuple[str, str, list[int], bytes]]) -> dict[str, Any]:
    """Writable copies of the columns in a message."""
    return {
        name: _texts(shape, data) if kind == TEXT else np.frombuffer(data, kind).reshape(shape).copy()
        for name, kind, shape, data in columns
    }


def _texts(shape: list[int], data: bytes) -> list[Any]:
    texts: list[Any] = np.array(decoded(data.split(b"\0")), object).reshape(shape).tolist()
    return texts


def packed(value: Any) -> NDArray[np.void]:
    """Texts, and lists of texts, numbers or arrays, as an array of the type `PACKED`. Raises `TypeError` for others."""

    def array_parts(given: Any) -> msgpack.ExtType:
        if not hasattr(given, "__array__") or (array := np.asarray(given)).dtype.kind not in "biufc":
            raise TypeError(type(given).__name__)
        return msgpack.ExtType(0, msgpack.packb([array.dtype.str, array.shape, array.tobytes()]))

    return np.frombuffer(msgpack.packb(value, default=array_parts, unicode_errors="surrogatepass"), PACKED)


def unpacked(array: NDArray[Any]) -> Any:
    """Undoes `packed`, and leaves any other array as it is."""

    def rebuilt(_: int, parts: bytes) -> NDArray[Any]:
        kind, shape, data = msgpack.unpackb(parts)
        return np.frombuffer(data, kind).reshape(shape).copy()

    if array.dtype.kind != "V":
        return array
    return msgpack.unpackb(array.tobytes(), ext_hook=rebuilt, unicode_errors="surrogatepass", strict_map_key=False)


def batch_of(made: dict[str, NDArray[Any]], columns: Sequence[tuple[str, str, list[int], bytes]]) -> dict[str, Any]:
    """The first value that the pipeline made, then the columns, then its other values, which replace columns."""
    values = {key: unpacked(array) for key, array in made.items()}
    return dict(itertools.islice(values.items(), 1)) | arrays(columns) | values


def view(buffer: NDArray[np.uint8], field: Field) -> NDArray[Any]:
    return buffer[field[3] : field[3] + size(field)].view(field[1]).reshape(field[2])
