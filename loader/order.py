"""Which row stands at each position of a shuffled epoch.

A function of (samples, seed, epoch, position) alone, computed a block at a time: ten million samples cost no more
memory or start-up than a thousand, and resuming needs nothing that came before. Saved states rely on this order,
so it must never change.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from feedline.core.hashing import Words, key, mix, of_rows

Rows = NDArray[np.int64]
_BLOCK = 4096
_ROUNDS = 8
_SHUFFLE, _SUBSTITUTE = 1, 2


def shuffled_rows(samples: int, seed: int, epoch: int, start: int, stop: int) -> Rows:
    blocks = range(start // _BLOCK, (stop - 1) // _BLOCK + 1)
    parts = [_block(samples, seed, epoch, b)[max(0, start - b * _BLOCK) : stop - b * _BLOCK] for b in blocks]
    return parts[0].copy() if len(parts) == 1 else np.concatenate(parts)


def first_substitute(samples: int, row: int) -> int:
    """Where the search for a stand-in for a bad row starts: the same in every epoch and for every seed."""
    return int(key(_SUBSTITUTE, row)) % samples


@functools.lru_cache(256)
def _block(samples: int, seed: int, epoch: int, block: int) -> Rows:
    if samples <= _BLOCK:  # Sorting by a hash is uniform even for three samples, which a Feistel network is not.
        return np.argsort(of_rows(np.arange(samples), _SHUFFLE, seed, epoch)).astype(np.int64)
    epoch_key = key(_SHUFFLE, seed, epoch)
    positions = np.arange(block * _BLOCK, min(samples, (block + 1) * _BLOCK), dtype=np.uint64)
    side = math.isqrt(samples - 1) + 1
    rows = _feistel(positions, side, epoch_key)
    # The square is a little larger than the dataset. Walking on from outside it keeps the mapping one to one.
    while (outside := rows >= samples).any():
        rows[outside] = _feistel(rows[outside], side, epoch_key)
    return rows.astype(np.int64)


def _feistel(values: Words, side: int, epoch_key: np.uint64) -> Words:
    """A keyed permutation of `range(side * side)`."""
    modulus, half = np.uint64(side), np.uint64(32)
    left, right = np.divmod(values, modulus)
    for round_key in mix(epoch_key ^ np.arange(_ROUNDS, dtype=np.uint64)):
        moved = left + (((mix(right ^ round_key) >> half) * modulus) >> half)
        left, right = right, np.minimum(moved, moved - modulus)  # Unsigned, so this is the remainder.
    result: Words = left * modulus + right
    return result
