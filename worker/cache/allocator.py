"""The supervisor's side of the cache: which segments there are, who uses them, and how the budget is spent."""

import collections
import contextlib
import dataclasses
import json
import os
import socket

from feedline.system import machine, shm
from feedline.system.shm import HUGE_PAGE
from feedline.worker.sizing import PoolConfig

MOST_STRIPES = 16
_MOST_UNUSED = 32
_SMALLEST_STRIPE = 256 << 20
_SHORT_OF_MEMORY = "too little memory is free to keep a safe reserve; free some, or choose a size with the cache option"


@dataclasses.dataclass
class _Segment:
    fds: list[int]
    """The memfds of the stripes, followed by that of the index."""
    ends: list[int]
    """How many bytes of each memfd have been granted."""
    stale: int = 0
    """How many of the granted bytes hold records whose files have since changed."""
    users: collections.Counter[socket.socket] = dataclasses.field(default_factory=collections.Counter)


class Allocator:
    def __init__(self, pool_config: PoolConfig) -> None:
        self._ceiling, self._keeps_reserve = pool_config.cache if pool_config.workers else 0, pool_config.keeps_reserve
        # Linux lets one process at a time write to a file, so each worker has a stripe that it prefers.
        self._stripes = max(1, min(pool_config.workers, MOST_STRIPES, pool_config.cache // _SMALLEST_STRIPE))
        self._stripe_bytes = (pool_config.cache // self._stripes + HUGE_PAGE) & -HUGE_PAGE
        self._segments: dict[str, _Segment] = {}
        """The segments by key, with the least recently used first."""
        self.budget = self._ceiling
        """How many bytes the cache may hold at the moment."""
        self.adjust_budget()

    def adjust_budget(self) -> None:
        """Fits a default cache's budget to the memory that is really free, since other caches, trainers and jobs take
        memory too. It runs before each grant. Call it once a second as well, to notice memory that has come free.
        """
        if self._keeps_reserve:
            self.budget = min(self._ceiling, self.used + max(0, machine.spare_memory()))

    @property
    def used(self) -> int:
        return sum(sum(segment.ends) for segment in self._segments.values())

    def answer(self, worker: socket.socket) -> None:
        """Handles one request from a worker's `Segments`."""
        with contextlib.suppress(OSError):  # The worker has died, and `forget` will be called.
            verb, key, *numbers = json.loads(worker.recv(4096))
            if verb == "open":
                fds, obstacle = self._open(worker, key, *numbers)
                socket.send_fds(worker, [json.dumps([len(fds), obstacle]).encode()], fds)
            elif verb == "stale":
                self._segments[key].stale += numbers[0]
            elif verb == "grant":
                worker.send(json.dumps(self._grant(self._segments[key], *numbers)).encode())
            else:
                self._segments[key] = self._segments.pop(key)
                self._segments[key].users -= collections.Counter([worker])
                self._tidy()

    def forget(self, worker: socket.socket) -> None:
        for segment in self._segments.values():
            del segment.users[worker]
        self._tidy()

    def _tidy(self) -> None:
        """Closes unused segments that are old or stale. Records never move, so only that frees stale ones."""
        unused = [(key, segment) for key, segment in self._segments.items() if not segment.users]
        for age, (key, segment) in enumerate(reversed(unused)):
            if age >= _MOST_UNUSED or 4 * segment.stale > sum(segment.ends):
                _close(self._segments.pop(key).fds)

    def _open(self, worker: socket.socket, key: str, rows: int) -> tuple[list[int], str]:
        """Returns the segment's memfds, or else none and the cause. A full user-set budget gives an empty cause."""
        if key not in self._segments:
            if not self._make_room(8 * rows):
                return [], _SHORT_OF_MEMORY if self.budget < self._ceiling else ""
            fds = []
            try:
                for size in [self._stripe_bytes] * self._stripes + [8 * rows]:
                    fds.append(shm.memfd("cache"))
                    os.ftruncate(fds[-1], size)  # Only what is written takes memory.
                os.posix_fallocate(fds[-1], 0, 8 * rows)
            except OSError as error:
                _close(fds)
                return [], shm.explained(error)
            self._segments[key] = _Segment(fds, [0] * self._stripes + [8 * rows])
        self._segments[key].users[worker] += 1
        return self._segments[key].fds, ""

    def _grant(self, segment: _Segment, preferred: int, record_bytes: int, records: int) -> tuple[int, int]:
        """Returns the start and end of a region for up to this many records, in one stripe. It may be empty."""
        if self.used + record_bytes <= self.budget:  # A full cache is asked for every batch, so it skips this check.
            self.adjust_budget()
        for stripe in ((preferred + step) % self._stripes for step in range(self._stripes)):
            room = self._stripe_bytes - segment.ends[stripe]
            if room >= record_bytes and self._make_room(record_bytes):
                # Regions shrink as the budget runs out, so that little of it is left unused in any worker's region.
                length = record_bytes * max(1, min(records, min(room, (self.budget - self.used) // 16) // record_bytes))
                start = stripe * self._stripe_bytes + segment.ends[stripe]
                if length >= max(2 * HUGE_PAGE, record_bytes + HUGE_PAGE):  # So that no huge page has two owners.
                    length -= (start + length) % HUGE_PAGE
                segment.ends[stripe] += length
                return start, start + length
        return 0, 0

    def _make_room(self, needed: int) -> bool:
        """Evicts unused segments. Nothing is evicted within a segment, because under shuffling that only loses hits."""
        unused = [key for key, segment in self._segments.items() if not segment.users]
        if self.used - sum(sum(self._segments[key].ends) for key in unused) + needed > self.budget:
            return False
        while self.used + needed > self.budget:
            _close(self._segments.pop(unused.pop(0)).fds)
        return True


def _close(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)
