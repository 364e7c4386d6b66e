"""A few shared words in which a worker shows its supervisor what it is doing.

They can be read when the worker cannot speak: stopped, holding the GIL, or dead of a segmentation fault.
"""

import mmap
import os
from typing import NamedTuple

_WORDS_PER_THREAD = 4


class InHand(NamedTuple):
    thread: int
    serial: int
    """Differs from one sample to the thread's next."""
    task: int
    row: int
    patience: int


class Board:
    def __init__(self, fd: int, threads: int) -> None:
        size = 8 * (1 + _WORDS_PER_THREAD * threads)
        os.ftruncate(fd, size)
        self._words = memoryview(mmap.mmap(fd, size)).cast("q")
        self._threads = threads

    @property
    def pulse(self) -> int:
        """Grows as the worker's main loop turns; 0 until it is ready."""
        return self._words[0]

    def beat(self) -> None:
        self._words[0] += 1

    def begin(self, thread: int, task: int, row: int, patience: int) -> None:
        words, at = self._words, 1 + _WORDS_PER_THREAD * thread
        words[at] += 1
        words[at + 1], words[at + 2], words[at + 3] = task, row, patience

    def rest(self, thread: int) -> None:
        self._words[_WORDS_PER_THREAD * (thread + 1)] = 0

    def in_hand(self) -> list[InHand]:
        words = self._words.tolist()[1:]
        samples = [
            InHand(thread, *words[_WORDS_PER_THREAD * thread : _WORDS_PER_THREAD * (thread + 1)])
            for thread in range(self._threads)
        ]
        return [sample for sample in samples if sample.patience]
