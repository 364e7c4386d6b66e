"""The supervisor's side of the cache in memory: which segments there are, who uses them, and the budget."""

import collections
import contextlib
import dataclasses
import json
import socket

from feedline.system import machine, shm
from feedline.system.shm import HUGE_PAGE
from feedline.worker.cache import sharing
from feedline.worker.cache.memory import MOST_STRIPES, SegmentMemory
from feedline.worker.sizing import PoolConfig

_MOST_UNUSED = 32
_SMALLEST_STRIPE = 256 << 20
_SHORT_OF_MEMORY = "too little memory is free to keep a safe reserve; free some, or choose a size with the cache option"


@dataclasses.dataclass
class _Segment:
    memory: SegmentMemory
    membership: sharing.Membership | None
    stale: int = 0
    """How many of the granted bytes hold records whose files have since changed."""
    users: collections.Counter[socket.socket] = dataclasses.field(default_factory=collections.Counter)

    def close(self) -> None:
        if self.membership:
            self.membership.end()
        self.memory.close()


class Allocator:
    """In a segment that ranks share, each allocator counts only its own grants, against its own budget."""

    def __init__(self, pool_config: PoolConfig) -> None:
        self._ceiling, self._keeps_reserve = pool_config.cache if pool_config.workers else 0, pool_config.keeps_reserve
        self._job = job = pool_config.job
        ranks = job.ranks_here if job else 1
        mappable = min(machine.usable_memory(), machine.address_space() // 4)
        capacity = max(pool_config.cache, min(ranks * pool_config.cache, mappable))
        # Linux lets one process at a time write to a file, so each worker has a stripe that it prefers.
        self._stripes = max(1, min(ranks * pool_config.workers, MOST_STRIPES, capacity // _SMALLEST_STRIPE))
        self._stripe_bytes = (capacity // self._stripes + HUGE_PAGE) & -HUGE_PAGE
        self._first_stripe = job.rank * pool_config.workers if job else 0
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
        return sum(segment.memory.own_bytes for segment in self._segments.values())

    def answer(self, worker: socket.socket, verb: str, key: str, *numbers: int) -> None:
        if verb == "open":
            fds, obstacle, joined = self._open(worker, key, *numbers)
            socket.send_fds(worker, [json.dumps([len(fds), obstacle, joined]).encode()], fds)
        elif verb == "stale":
            self._segments[key].stale += numbers[0]
        elif verb == "grant":
            worker.send(json.dumps(self._grant(self._segments[key].memory, *numbers)).encode())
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
            if age >= _MOST_UNUSED or 4 * segment.stale > segment.memory.own_bytes:
                self._segments.pop(key).close()

    def _open(self, worker: socket.socket, key: str, rows: int) -> tuple[list[int], str, int]:
        """Returns the segment's memfds, or else none and the cause; and when it was joined, if it is shared.

        A full user-set budget gives an empty cause.
        """
        if key not in self._segments:
            if not self._make_room(8 * rows):
                return [], _SHORT_OF_MEMORY if self.budget < self._ceiling else "", 0
            try:
                self._segments[key] = self._new_segment(key, rows)
            except OSError as error:
                return [], shm.explained(error), 0
        segment = self._segments[key]
        segment.users[worker] += 1
        return segment.memory.workers_fds, "", segment.membership.joined if segment.membership else 0

    def _new_segment(self, key: str, rows: int) -> _Segment:
        memory = SegmentMemory.new(self._stripes, self._stripe_bytes, rows, self._job.rank if self._job else 0)
        if self._job is None:
            return _Segment(memory, None)
        return _Segment(*sharing.joined(self._job, key, memory))

    def _grant(self, memory: SegmentMemory, worker_number: int, record_bytes: int, records: int) -> tuple[int, int]:
        """Returns the start and end of a region for up to this many records, in one stripe. It may be empty."""
        if self.used + record_bytes <= self.budget:  # A full cache is asked for every batch, so it skips this check.
            self.adjust_budget()
        with contextlib.suppress(TimeoutError), memory.locked():
            for step in range(memory.stripes):
                stripe = (self._first_stripe + worker_number + step) % memory.stripes
                start, room = memory.free_part(stripe)
                if room >= record_bytes and self._make_room(record_bytes):
                    # Regions shrink as the budget runs out, so that little of it is left unused in any of them.
                    room = min(room, (self.budget - self.used) // 16)
                    length = record_bytes * max(1, min(records, room // record_bytes))
                    if length >= max(2 * HUGE_PAGE, record_bytes + HUGE_PAGE):  # So that no huge page has two owners.
                        length -= (start + length) % HUGE_PAGE
                    memory.take(stripe, length)
                    return start, start + length
        return 0, 0

    def _make_room(self, needed: int) -> bool:
        """Evicts unused segments. Nothing is evicted within a segment, because under shuffling that only loses hits."""
        unused = [key for key, segment in self._segments.items() if not segment.users]
        if self.used - sum(self._segments[key].memory.own_bytes for key in unused) + needed > self.budget:
            return False
        while self.used + needed > self.budget:
            self._segments.pop(unused.pop(0)).close()
        return True
