"""A least-recently-used cache with a limit in bytes, which threads share."""

import collections
import os
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """It always keeps the newest value, however large. Make one for each module, since it is never freed."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._empty()
        os.register_at_fork(after_in_child=self._empty)  # Another thread may have held the lock.

    def _empty(self) -> None:
        self._lock, self._bytes = threading.Lock(), 0
        self._values = collections.OrderedDict[Hashable, tuple[T, int]]()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._values:
                return None
            self._values.move_to_end(key)
            return self._values[key][0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._lock:
            self._bytes += size - self._values.pop(key, (value, 0))[1]
            self._values[key] = value, size
            while self._bytes > self._limit and len(self._values) > 1:
                self._bytes -= self._values.popitem(last=False)[1][1]
