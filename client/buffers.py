"""A pool of buffers for batches that arrive as frames. A new buffer would cost a page fault for every 4 kB."""

import collections
import weakref

import numpy as np
from numpy.typing import NDArray

_WORTH_KEEPING_BYTES = 1 << 18
_ALIGNMENT = 64


class Buffers:
    def __init__(self, most_spare: int) -> None:
        self._spare: collections.deque[NDArray[np.uint8]] = collections.deque(maxlen=most_spare)
        """The free buffers. Finalizers append to this, in whichever thread drops a batch."""

    def take(self, size: int) -> NDArray[np.uint8]:
        """Returns a buffer, which goes back to the pool once the last view, slice or tensor of it is gone."""
        if size < _WORTH_KEEPING_BYTES:
            return np.empty(size, np.uint8)
        for _ in range(len(self._spare)):
            block = self._spare.pop()
            if size <= len(block) <= 2 * size:
                break
            self._spare.appendleft(block)
        else:
            whole = np.empty(size + _ALIGNMENT, np.uint8)
            block = whole[-whole.ctypes.data % _ALIGNMENT :][:size]
        root = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(root, _give_back, weakref.ref(self), block).atexit = False
        return root

    def clear(self) -> None:
        self._spare.clear()


def _give_back(owner: "weakref.ref[Buffers]", block: NDArray[np.uint8]) -> None:
    if buffers := owner():
        buffers._spare.append(block)
