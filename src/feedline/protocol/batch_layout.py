"""Where a batch's arrays lie in its buffer."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Field = tuple[str, str, list[int], int]
"""Name, NumPy type, shape, and offset in bytes."""


def size(field: Field) -> int:
    return math.prod(field[2]) * np.dtype(field[1]).itemsize


def extent(fields: Sequence[Field]) -> int:
    """How many of the buffer's bytes are in use."""
    return max((field[3] + size(field) for field in fields), default=0)


def arrays(columns: Sequence[tuple[str, str, list[int], bytes]]) -> dict[str, NDArray[Any]]:
    """Writable copies of the columns in a message."""
    return {name: np.frombuffer(data, kind).reshape(shape).copy() for name, kind, shape, data in columns}


def batch_of(
    made: dict[str, NDArray[Any]], columns: Sequence[tuple[str, str, list[int], bytes]]
) -> dict[str, NDArray[Any]]:
    """The first array that the pipeline made, then the columns, then its other arrays, which replace columns."""
    return dict(itertools.islice(made.items(), 1)) | arrays(columns) | made


def view(buffer: NDArray[np.uint8], field: Field) -> NDArray[Any]:
    return buffer[field[3] : field[3] + size(field)].view(field[1]).reshape(field[2])
