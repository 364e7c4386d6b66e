"""Timing the stages of a job."""

import contextlib
import os
import time

from feedline.core.diagnosis import DISK, READ, WORKER_STAGES
from feedline.pipeline.interfaces import Status


class Stopwatch:
    """One thread's time on one job, by stage."""

    def __init__(self, status: Status, may_read: bool) -> None:
        self.status = status
        """Where the thread publishes the steps that its supervisor times."""
        self.seconds = [0.0] * len(WORKER_STAGES)
        self._busy = _busy_seconds() if may_read else 0.0
        self._started = self._last = time.perf_counter()

    def lap(self, stage: int | None) -> None:
        before, self._last = self._last, time.perf_counter()
        if stage is not None:
            self.seconds[stage] += self._last - before

    def stop(self) -> None:
        """Moves idle time from READ to DISK. Waiting for the GIL or a CPU after a system call is not idle time."""
        if reading := self.seconds[READ]:
            idle = time.perf_counter() - self._started - (_busy_seconds() - self._busy)
            self.seconds[DISK] = min(reading, max(0.0, idle))
            self.seconds[READ] -= self.seconds[DISK]


def _busy_seconds() -> float:
    """Returns this process's CPU time plus the time that this thread has waited for a CPU."""
    queued = 0
    with contextlib.suppress(OSError, ValueError, IndexError):
        fd = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        try:
            queued = int(os.read(fd, 256).split()[1])
        finally:
            os.close(fd)
    return time.process_time() + queued / 1e9
