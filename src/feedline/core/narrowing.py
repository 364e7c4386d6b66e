"""Which numbers survive being narrowed to 32 bits, as JAX does by default."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def needs_64_bits(array: NDArray[Any]) -> bool:
    """Whether an integer would wrap around, or a float lose whole units."""
    if array.dtype.itemsize != 8 or array.dtype.kind not in "iuf" or not array.size:
        return False
    limit = 2**24 if array.dtype.kind == "f" else 2**31
    return bool(np.fmax.reduce(array, None) >= limit or np.fmin.reduce(array, None) <= -limit)
