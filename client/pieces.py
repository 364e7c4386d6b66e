"""A batch's bytes as the frames that they came in, which are neither aligned nor side by side."""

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
        """Fills a flat array with a value for each byte from `start` on."""
        at, filled = bisect.bisect(self._ends, start), 0
        while filled < len(out):
            piece = self._pieces[at][start + filled - self._ends[at] :][: len(out) - filled]
            out[filled : filled + len(piece)] = piece
            at, filled = at + 1, filled + len(piece)
