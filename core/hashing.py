"""Randomness as a pure function of its keys.

Saved states rely on these values, so they must never change. NumPy's generators make no such promise.
"""

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(words: Words) -> Words:
    """One step of SplitMix64 for each word: a bijection that spreads every bit."""
    words = words + _GOLDEN
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def key(*parts: int) -> Words:
    """One word for these numbers in this order. Unlike a sum, it tells (1, 2) from (2, 1) and (1, 2, 0)."""
    word = np.zeros(1, np.uint64)
    for part in parts:
        word = mix(mix(word) ^ np.uint64(part))
    return word
