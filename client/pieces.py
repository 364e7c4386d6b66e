"""A batch's bytes, kept as the ZeroMQ frames that they arrived in, which are neither aligned nor contiguous."""

import bisect
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Pieces:
    def __init__(self) -> None:
        self._pieces: list[NDArray[np.uint8]] = []
        self._ends: list[int] = []
        self.size = 0

    def add(self, data: memoryview) -> None:
        self._pieces.append(np.frombuffer(data, np.uint8))
        self.size += len(data)
        self._ends.append(self.size)

    def copy(self, start: int, out: NDArray[Any]) -> None:
        """Fills the flat array `out` with the bytes from `start` on, converting each to the array's type."""
        at, filled = bisect.bisect(self._ends, start), 0
        while filled < len(out):
            piece = self._pieces[at][start + filled - self._ends[at] :][: len(out) - filled]
            out[filled : filled + len(piece)] = piece
            at, filled = at + 1, filled + len(piece)
