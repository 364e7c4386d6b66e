"""A worker's connection to its supervisor's `Keepers`."""

import contextlib
import errno
import json
import os
import socket
import threading
from typing import Any

from feedline.worker.cache.memory import MOST_STRIPES


class Connection:
    def __init__(self, fd: int, worker_number: int) -> None:
        self._worker_number = worker_number
        self._socket, self._lock = socket.socket(fileno=fd), threading.Lock()

    def open(self, key: str, *sizes: int) -> tuple[list[int], str, int]:
        """Returns what the supervisor's `_open` does. Any descriptors must be passed to `close` in the end."""
        (sent, obstacle, joined), fds = self._ask("open", key, *sizes) or ([0, "", 0], [])
        if len(fds) < sent:  # Linux drops the descriptors that exceed this process's limit.
            self.close(key, fds)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return fds, obstacle, joined

    def grant(self, key: str, record_bytes: int, records: int) -> tuple[int, int]:
        """Returns the start and end of a region for up to this many records. It may be empty."""
        (start, end), _ = self._ask("grant", key, self._worker_number, record_bytes, records) or ([0, 0], [])
        return start, end

    def _ask(self, *request: object) -> tuple[list[Any], list[int]] | None:
        """Returns the reply, or None if the supervisor has just died, which must not make a batch fail."""
        with self._lock, contextlib.suppress(ConnectionError):
            if self.tell(*request):
                reply, fds, _, _ = socket.recv_fds(self._socket, 4096, MOST_STRIPES + 1)
                return json.loads(reply), fds
        return None

    def close(self, key: str, fds: list[int]) -> None:
        for fd in fds:
            os.close(fd)
        self.tell("close", key)

    def tell(self, *news: object) -> bool:
        """Sends a message to the supervisor, and returns whether that succeeded."""
        try:
            self._socket.send(json.dumps(news).encode())
        except OSError:
            return False
        return True
