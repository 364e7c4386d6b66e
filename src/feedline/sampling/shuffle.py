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
    """Returns where the search for a bad row's substitute starts. It is the same for every epoch and seed."""
    return int(key(_SUBSTITUTE, row)) % samples


@functools.lru_cache(256)
def _block(samples: int, seed: int, epoch: int, block: int) -> Rows:
    if samples <= _BLOCK:  # Sorting by a hash is uniform even for three samples, which a Feistel network is not.
        return np.argsort(of_rows(np.arange(samples), _SHUFFLE, seed, epoch)).astype(np.int64)
    positions = np.arange(block * _BLOCK, min(samples, (block + 1) * _BLOCK), dtype=np.uint64)
    shifts = _shifts(math.isqrt(samples - 1) + 1, key(_SHUFFLE, seed, epoch))
    rows = _feistel(positions, shifts)
    # Cycle walking: the square is a little larger than the dataset, so values outside are permuted again.
    while (outside := rows >= samples).any():
        rows[outside] = _feistel(rows[outside], shifts)
    return rows.astype(np.int64)


@functools.lru_cache(256)
def _shifts(side: int, epoch_key: np.uint64) -> NDArray[np.uint32]:
    """Returns the round functions as a table: for each round and each right half, what to add to the left half."""
    round_keys, half = mix(epoch_key ^ np.arange(_ROUNDS, dtype=np.uint64)), np.uint64(32)
    words = mix(np.arange(side, dtype=np.uint64) ^ round_keys[:, None])
    return (((words >> half) * np.uint64(side)) >> half).astype(np.uint32)


def _feistel(values: Words, shifts: NDArray[np.uint32]) -> Words:
    """A keyed permutation of `range(side * side)`."""
    side = np.uint32(shifts.shape[1])
    left, right = (half.astype(np.uint32) for half in np.divmod(values, side))
    for shift in shifts:
        moved = left + shift.take(right)
        left, right = right, np.minimum(moved, moved - side)  # Unsigned, so this is the remainder.
    result: Words = left.astype(np.uint64) * side + right
    return result
