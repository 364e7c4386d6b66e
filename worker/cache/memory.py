"""The memfds of one segment, as a supervisor holds them."""

import contextlib
import os
from typing import Self

import numpy as np

from feedline.system import locks, shm

MOST_STRIPES = 64
_MOST_RANKS = 448
"""Ranks on one host have neighbouring numbers, so they are told apart by the remainder of this."""
_LOCK_SECONDS = 0.2


class SegmentMemory:
    """The stripes, the index, and a ledger of the bytes that have been granted in each stripe and to each rank.

    The ledger is shared memory too, so ranks can grant in one segment, and a restarted daemon knows what it has spent.
    """

    def __init__(self, fds: list[int], rank: int) -> None:
        self.fds, self.workers_fds, self.stripes = fds, fds[:-1], len(fds) - 2
        self._stripe_bytes, self._own = os.fstat(fds[0]).st_size, MOST_STRIPES + rank % _MOST_RANKS
        self._ledger = shm.Mapping(fds[-1:]).array().view(np.int64)

    @classmethod
    def new(cls, stripes: int, stripe_bytes: int, rows: int, rank: int) -> Self:
        fds: list[int] = []
        try:
            for size in [stripe_bytes] * stripes + [8 * rows, 8 * (MOST_STRIPES + _MOST_RANKS)]:
                fds.append(shm.memfd("ledger" if len(fds) > stripes else "cache"))
                os.ftruncate(fds[-1], size)  # Only what is written takes memory.
            os.posix_fallocate(fds[-2], 0, 8 * rows)
            memory = cls(fds, rank)
        except OSError:
            for fd in fds:
                os.close(fd)
            raise
        memory._ledger[memory._own] = 8 * rows
        return memory

    @property
    def own_bytes(self) -> int:
        return int(self._ledger[self._own])

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other ranks from granting. Raises `TimeoutError` if one has been stopped in the middle of it."""
        return locks.byte_locked(self.fds[-1], 0, _LOCK_SECONDS)

    def free_part(self, stripe: int) -> tuple[int, int]:
        """Returns where it starts, counted over all stripes, and its length."""
        end = int(self._ledger[stripe])
        return stripe * self._stripe_bytes + end, self._stripe_bytes - end

    def take(self, stripe: int, length: int) -> None:
        self._ledger[[stripe, self._own]] += length

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)
