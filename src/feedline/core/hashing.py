"""Randomness as a pure function of its keys.

Saved states rely on these values, so they must never change. NumPy's generators make no such promise.
"""

import functools
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(words: Words) -> Words:
    """One step of SplitMix64 for each word: a bijection that spreads every bit."""
    words = words + GOLDEN
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


@functools.lru_cache(1024)
def key(*parts: int) -> np.uint64:
    """Hashes these numbers, in order, into one word. Unlike a sum, it tells (1, 2) from (2, 1) and (1, 2, 0).

    The first number names the key's purpose: 1 the shuffle, 2 substitutes for bad rows, 3 augmentations, 4 transforms,
    5 weights, 6 batch transforms, 7 image transforms, 8 clips, 9 to 12 the shuffle of groups, 15 erasing, 16 mixing,
    20 and 21 a dataset object's samples and batches, 22 to 24 a `DataLoader`'s sampler, seed and workers, 30 and 31
    buckets.
    """
    word = np.zeros(1, np.uint64)
    for part in parts:
        word = mix(mix(word) ^ np.uint64(part))
    return np.uint64(word[0])


def of_rows(rows: NDArray[np.int64], *parts: int) -> Words:
    """Returns a hash of each row, keyed by `parts`."""
    return mix(mix(rows.astype(np.uint64)) ^ key(*parts))


def of_names(groups: Iterable[list[bytes]]) -> Words:
    checksums = [np.fromiter(map(zlib.crc32, names), np.uint64, len(names)) for names in groups]
    return mix(np.concatenate([np.empty(0, np.uint64), *checksums]))


def fractions(words: Words) -> NDArray[np.float64]:
    """Maps each word to a float in [0, 1)."""
    return (words >> np.uint64(11)).astype(np.float64) * 2.0**-53
