"""A few words of shared memory in which a worker shows its supervisor what it is doing.

They can be read even when the worker cannot send messages: stopped, holding the GIL, or dead of a segmentation fault.
"""

import mmap
import os
from collections.abc import Callable
from typing import NamedTuple

from feedline.protocol.messages import Activity


class CurrentSample(NamedTuple):
    """The sample that one thread is working on."""

    serial: int
    """Increases with each sample that the thread begins."""
    task: int
    row: int
    step: int
    """How often the activity has changed during this sample."""
    activity: int
    time_limit: int
    """Seconds that this step may take; 0 while the thread has no sample."""


_BEATS, _IS_COMPILING, _FIRST_THREAD = range(3)
_SERIAL, _TASK, _ROW, _STEP, _ACTIVITY, _TIME_LIMIT, _WORDS_PER_THREAD = range(len(CurrentSample._fields) + 1)
_READING = int(Activity.READING)


class ThreadStatus:
    """One thread's part of the heartbeat. Only that thread writes it."""

    def __init__(self, words: memoryview) -> None:
        self._words = words

    def begin(self, task: int, row: int, time_limit: int, activity: int = _READING) -> None:
        words = self._words
        words[_SERIAL] += 1
        words[_TASK], words[_ROW], words[_STEP], words[_ACTIVITY], words[_TIME_LIMIT] = (
            task,
            row,
            0,
            activity,
            time_limit,
        )

    def enter(self, activity: Activity, time_limit: int) -> None:
        """Begins the sample's next step, which is timed from 0."""
        words = self._words
        words[_STEP] += 1
        words[_ACTIVITY], words[_TIME_LIMIT] = activity, time_limit

    def set_idle(self) -> None:
        self._words[_TIME_LIMIT] = 0


class _MainThreadStatus(ThreadStatus):
    """While the main thread makes a batch, each sample counts as a turn of its loop."""

    def __init__(self, words: memoryview, beat: Callable[[], None]) -> None:
        super().__init__(words)
        self._beat = beat

    def begin(self, task: int, row: int, time_limit: int, activity: int = _READING) -> None:
        self._beat()
        super().begin(task, row, time_limit, activity)


class Heartbeat:
    def __init__(self, fd: int, threads: int) -> None:
        size = 8 * (_FIRST_THREAD + _WORDS_PER_THREAD * threads)
        os.ftruncate(fd, size)
        self._words = memoryview(mmap.mmap(fd, size)).cast("q")
        starts = range(_FIRST_THREAD, len(self._words), _WORDS_PER_THREAD)
        self._by_thread = [self._words[at : at + _WORDS_PER_THREAD] for at in starts]

    @property
    def beats(self) -> int:
        """Increases with each iteration of the worker's main loop; 0 until the worker is ready."""
        return self._words[_BEATS]

    def beat(self) -> None:
        self._words[_BEATS] += 1

    @property
    def is_compiling(self) -> bool:
        return bool(self._words[_IS_COMPILING])

    def set_compiling(self, is_compiling: bool) -> None:
        self._words[_IS_COMPILING] = is_compiling

    def status_of(self, thread: int) -> ThreadStatus:
        return ThreadStatus(self._by_thread[thread])

    def main_thread_status(self) -> ThreadStatus:
        """It is the first thread's too, so use it only while the other threads are idle."""
        return _MainThreadStatus(self._by_thread[0], self.beat)

    def current_samples(self) -> dict[int, CurrentSample]:
        """Returns the sample that each busy thread is working on, by thread number."""
        samples = (CurrentSample(*words.tolist()) for words in self._by_thread)
        return {thread: sample for thread, sample in enumerate(samples) if sample.time_limit}
