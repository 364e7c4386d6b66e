"""Where a batch's arrays lie in its buffer, and how its texts and lists travel."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import msgpack
import numpy as np
from numpy.typing import NDArray

from feedline.protocol.record import Record, Whole

PACKED = "|V1"
"""The NumPy type that marks an array as a list or a text that `packed` has serialized."""
SMALL_BYTES = 1 << 16
"""Arrays below this size are copied out of a slot. Trainers collect labels and the like, which must not hold it."""
Parts = list[NDArray[np.uint8]]
"""A serialized value: its structure, followed by the bytes of its large arrays."""


class Placed(Record):
    """One array in a batch's buffer."""

    key: str
    dtype: str
    shape: list[Whole]
    offset: Whole

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def view(self, buffer: NDArray[np.uint8]) -> NDArray[Any]:
        return buffer[self.offset : self.offset + self.nbytes].view(self.dtype).reshape(self.shape)


class ColumnValues(Record):
    """One array of a batch that comes straight from the table, and so travels inside a message."""

    key: str
    dtype: str
    shape: list[Whole]
    data: bytes

    @classmethod
    def of(cls, key: str, array: NDArray[Any]) -> Self:
        return cls(key, array.dtype.str, list(array.shape), array.tobytes())


def extent(arrays: Sequence[Placed]) -> int:
    """Returns how many of the buffer's bytes these arrays use."""
    return max((array.offset + array.nbytes for array in arrays), default=0)


def values_of(columns: Sequence[ColumnValues]) -> dict[str, Any]:
    """Returns writable copies of the columns in a message."""
    return {each.key: unpacked(np.frombuffer(each.data, each.dtype).reshape(each.shape).copy()) for each in columns}


def packed(value: Any) -> NDArray[np.void]:
    """Serializes a text, or a list of texts, numbers or arrays, as a `PACKED` array. Others raise `TypeError`."""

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


def batch_of(made: dict[str, NDArray[Any]], columns: Sequence[ColumnValues]) -> dict[str, Any]:
    """Unpacks the pipeline's arrays, and merges them with the columns."""
    return with_columns({key: unpacked(array) for key, array in made.items()}, columns)


def with_columns(values: dict[str, Any], columns: Sequence[ColumnValues]) -> dict[str, Any]:
    """Merges the pipeline's values with the columns. The pipeline's first key leads, then come the columns.

    Where a key is in both, the pipeline's value wins.
    """
    return dict(itertools.islice(values.items(), 1)) | values_of(columns) | values


def like(model: Sequence[Any], items: list[Any]) -> Any:
    """Returns the items as a list, a tuple or a named tuple, whichever `model` is."""
    if not isinstance(model, tuple):
        return items
    return model._make(items) if hasattr(model, "_make") else tuple(items)
