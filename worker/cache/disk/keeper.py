"""The supervisor's side of the cache on disk. It never touches that disk, which may hang."""

import collections
import json
import os
import socket

from feedline.system import shm


class DiskKeeper:
    """Stands in for the `Allocator`. It holds each stream's table of stamps, through which the host's workers tell each
    other which files they have found unchanged, and it learns from them how much the folder takes.
    """

    def __init__(self, budget: int) -> None:
        self.budget, self.used = budget, 0
        self._tables: dict[str, tuple[int, collections.Counter[socket.socket]]] = {}
        """For each key, a memfd and the workers that use it."""

    def adjust_budget(self) -> None:
        """The workers watch the disk's free space themselves."""

    def answer(self, worker: socket.socket, verb: str, key: str, *numbers: int) -> None:
        if verb == "open":
            fds = self._open(worker, key, *numbers)
            socket.send_fds(worker, [json.dumps([len(fds), "", 0]).encode()], fds)
        elif verb == "used":
            [self.used] = numbers
        else:
            self._tables[key][1][worker] -= 1
            self._close_unused()

    def _open(self, worker: socket.socket, key: str, rows: int) -> list[int]:
        if key not in self._tables:
            try:
                self._tables[key] = shm.create("stamps", 8 * rows)[0], collections.Counter()
            except OSError:  # Files are then checked at every use.
                return []
        fd, users = self._tables[key]
        users[worker] += 1
        return [fd]

    def forget(self, worker: socket.socket) -> None:
        for _, users in self._tables.values():
            del users[worker]
        self._close_unused()

    def _close_unused(self) -> None:
        for key in [key for key, (_, users) in self._tables.items() if not users.total()]:
            os.close(self._tables.pop(key)[0])
