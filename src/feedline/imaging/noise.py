"""Noise as a pure function of a seed. NumPy's generators may change their values from one release to the next."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing

_BITS = 12


@functools.cache
def _quantiles() -> NDArray[np.float32]:
    count, inverse = 1 << _BITS, statistics.NormalDist().inv_cdf
    return np.array([inverse((at + 0.5) / count) for at in range(count)], np.float32)


def uniform(seed: int, shape: Sequence[int], kind: type[np.unsignedinteger[Any]] = np.uint8) -> NDArray[Any]:
    """Returns random bits. `seed` is below 2**64."""
    count = math.prod(shape)
    steps = np.arange(-(-count * kind().itemsize // 8), dtype=np.uint64)
    return hashing.mix(steps * hashing.GOLDEN + np.uint64(seed)).view(kind)[:count].reshape(shape)


def normal(seed: int, shape: Sequence[int]) -> NDArray[np.float32]:
    """Returns values of the standard normal distribution, in 4,096 steps of equal probability."""
    values: NDArray[np.float32] = _quantiles().take(uniform(seed, shape, np.uint16) >> (16 - _BITS))
    return values
