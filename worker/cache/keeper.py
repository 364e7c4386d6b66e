"""The supervisor's side of the cache: which shelves there are, who uses them, and how the budget is spent."""

import collections
import contextlib
import dataclasses
import json
import os
import socket


@dataclasses.dataclass
class _Shelf:
    fd: int
    end: int
    """How many of its bytes have been granted."""
    users: collections.Counter[socket.socket] = dataclasses.field(default_factory=collections.Counter)


def index_bytes(rows: int) -> int:
    return (8 * rows + 63) & -64


class Keeper:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._shelves: dict[str, _Shelf] = {}
        """The one that has been out of use longest comes first."""

    @property
    def used(self) -> int:
        return sum(shelf.end for shelf in self._shelves.values())

    def answer(self, worker: socket.socket) -> None:
        """Handles one request from a worker's `Shelves`."""
        with contextlib.suppress(OSError):  # It has died, and `forget` follows.
            verb, key, *numbers = json.loads(worker.recv(4096))
            if verb == "open":
                socket.send_fds(worker, [b"[]"], self._open(worker, key, *numbers))
            elif verb == "grant":
                worker.send(json.dumps(self._grant(self._shelves[key], *numbers)).encode())
            else:
                self._shelves[key] = self._shelves.pop(key)
                self._shelves[key].users -= collections.Counter([worker])

    def forget(self, worker: socket.socket) -> None:
        for shelf in self._shelves.values():
            del shelf.users[worker]

    def _open(self, worker: socket.socket, key: str, rows: int) -> list[int]:
        if key not in self._shelves:
            if not hasattr(os, "memfd_create") or not self._make_room(index_bytes(rows)):
                return []
            try:
                with contextlib.ExitStack() as on_failure:
                    fd = os.memfd_create("feedline-cache")
                    on_failure.callback(os.close, fd)
                    os.ftruncate(fd, self.budget)  # Only what is written takes memory.
                    os.posix_fallocate(fd, 0, index_bytes(rows))
                    on_failure.pop_all()
            except OSError:
                return []
            self._shelves[key] = _Shelf(fd, index_bytes(rows))
        self._shelves[key].users[worker] += 1
        return [self._shelves[key].fd]

    def _grant(self, shelf: _Shelf, record_bytes: int, records: int) -> tuple[int, int]:
        """The start and end of a stretch for up to this many records; it may be empty."""
        start = shelf.end
        if self._make_room(record_bytes):
            # Stretches shrink as the budget runs out, so that little of it is left unused in any worker's hands.
            shelf.end += record_bytes * max(1, min(records, (self.budget - self.used) // 16 // record_bytes))
        return start, shelf.end

    def _make_room(self, needed: int) -> bool:
        """Gives up shelves that nobody uses. Within a shelf nothing is evicted: under shuffling, that only loses."""
        unused = [key for key, shelf in self._shelves.items() if not shelf.users]
        if self.used - sum(self._shelves[key].end for key in unused) + needed > self.budget:
            return False
        while self.used + needed > self.budget:
            os.close(self._shelves.pop(unused.pop(0)).fd)
        return True
