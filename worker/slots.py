"""The buffers that batches are made in. Reusing a mapped one is twenty times cheaper than filling a new one."""

import errno
import mmap
import os
import resource
import threading
import time
import weakref

import numpy as np
from numpy.typing import NDArray

from feedline.system import shm

_UNUSED_SECONDS = 10.0
_SPARE_DESCRIPTORS = 64


class Slot:
    """A batch's buffer: shared memory if wanted and available, or else plain. It closes with its last reference."""

    def __init__(self, size: int, shared: bool) -> None:
        self.name = shm.new_name()
        self.fd: int | None = None
        self.obstacle = ""
        """Why shared memory was wanted but not available. The client then fetches the pixels, and warns the user."""
        try:
            self.bytes = self._shared(size) if shared else np.empty(size, np.uint8)
        except OSError as error:
            self.bytes, self.obstacle = np.empty(size, np.uint8), shm.explained(error)

    def _shared(self, size: int) -> NDArray[np.uint8]:
        fd, mapping = shm.create(self.name, size)
        # A new descriptor is the lowest free one, so its number says how few are left for reading files.
        if fd + _SPARE_DESCRIPTORS >= resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
            os.close(fd)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        self.fd = fd
        weakref.finalize(self, os.close, fd)
        return mapping.array()


def _size_class(size: int) -> int:
    """Rounds a size up to one of four classes per power of two, so that batches of varying size reuse slots."""
    step = max(mmap.PAGESIZE, 1 << max(0, size.bit_length() - 3))
    return -(-size // step) * step


class Slots:
    """One session's slots in one worker, so that each has one writer and one reader for all its life."""

    def __init__(self, shared: bool) -> None:
        self._shared = shared
        self._all: weakref.WeakValueDictionary[str, Slot] = weakref.WeakValueDictionary()
        self._names: list[str] = []
        self._first_size = 0
        """The size of the first batch. Slots of this size are not rounded up, since most streams have no other."""
        self._free: list[tuple[float, Slot]] = []
        self._lock = threading.Lock()

    def take(self, size: int) -> Slot:
        with self._lock:
            # The most recently freed slot is the likeliest to be in the CPU's cache, and the others can expire.
            for at in reversed(range(len(self._free))):
                if len(self._free[at][1].bytes) >= size:
                    return self._free.pop(at)[1]
            self._first_size = self._first_size or size
        slot = Slot(size if size == self._first_size else _size_class(size), self._shared)
        with self._lock:
            self._all[slot.name], self._names = slot, []
        return slot

    def give_back(self, slot: Slot) -> None:
        """Frees a slot for reuse. Call it only once the client has released the slot, or if it was never told of it."""
        with self._lock:
            self._free.append((time.monotonic(), slot))

    def close_unused(self) -> None:
        with self._lock:
            oldest = time.monotonic() - _UNUSED_SECONDS
            self._free = [entry for entry in self._free if entry[0] > oldest]

    def names(self) -> list[str]:
        with self._lock:
            # A new slot empties the list, and a closed one shortens `_all`, so equal lengths mean no change.
            if len(self._names) != len(self._all):
                self._names = list(self._all)
            return self._names
