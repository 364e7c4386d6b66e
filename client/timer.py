"""Where the trainer's time goes."""

import time
from collections.abc import Sequence

from feedline.core.diagnosis import TRAINER_STAGES, WORKER_STAGES, StageTimes

TRAINER, WAIT, TRANSPORT = range(len(TRAINER_STAGES))


class Timer:
    """Timing starts at the first batch, since the wait for workers to start says nothing about the rest of a run."""

    def __init__(self) -> None:
        self.stage_times = StageTimes()
        self._last: float | None = None
        self._unreported = [0.0] * len(TRAINER_STAGES)

    def lap(self, stage: int) -> None:
        if self._last is not None:
            before, self._last = self._last, time.perf_counter()
            self._unreported[stage] += self._last - before

    def delivered(self, worker_seconds: Sequence[float]) -> None:
        self._last = self._last or time.perf_counter()
        self.stage_times.add(0, worker_seconds, self._last)

    @property
    def seconds_unreported(self) -> float:
        return sum(self._unreported)

    def unreported(self) -> list[float]:
        """Returns and resets the seconds by stage since the last call. The loader adds them to its own totals."""
        laps, self._unreported = self._unreported, [0.0] * len(TRAINER_STAGES)
        self.stage_times.add(len(WORKER_STAGES), laps, time.perf_counter())
        return laps
