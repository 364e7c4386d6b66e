"""The supervisor's side of the rings. They are no part of the cache's budget, and end with their last user."""

import collections
import json
import socket
from typing import NamedTuple

from feedline.system import shm
from feedline.worker.cache import sharing
from feedline.worker.cache.memory import SegmentMemory
from feedline.worker.sizing import DistributedJob

PREFIX = "ring "
"""Starts the key of a ring, and of no segment."""


class _Ring(NamedTuple):
    memory: SegmentMemory
    membership: sharing.Membership | None
    users: collections.Counter[socket.socket]


class RingKeeper:
    """The ranks of a job mix the same groups at the same time, so those on one host share each ring."""

    def __init__(self, job: DistributedJob | None) -> None:
        self._job = job
        self._rings: dict[str, _Ring] = {}

    def answer(self, worker: socket.socket, verb: str, key: str, *sizes: int) -> None:
        if verb == "open":
            fds, obstacle = self._open(worker, key, *sizes)
            socket.send_fds(worker, [json.dumps([len(fds), obstacle, 0]).encode()], fds)
        else:
            self._rings[key].users[worker] -= 1
            self._close_unused()

    def _open(self, worker: socket.socket, key: str, words: int, data_bytes: int) -> tuple[list[int], str]:
        if key not in self._rings:
            try:
                memory = SegmentMemory.new(1, data_bytes, words, 0)
            except OSError as error:
                return [], shm.explained(error)
            shared = sharing.joined(self._job, key, memory) if self._job else (memory, None)
            self._rings[key] = _Ring(*shared, collections.Counter())
        self._rings[key].users[worker] += 1
        return self._rings[key].memory.workers_fds, ""

    def forget(self, worker: socket.socket) -> None:
        for ring in self._rings.values():
            del ring.users[worker]
        self._close_unused()

    def _close_unused(self) -> None:
        for key in [key for key, ring in self._rings.items() if not ring.users.total()]:
            memory, membership, _ = self._rings.pop(key)
            if membership:
                membership.end()
            memory.close()
