"""What both sides of the comparison share: the work, and how it is timed. Both environments import this."""

import itertools
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import psutil

BATCH_SIZE, SIDE = 64, 224
Batch = Mapping[str, Any]


class Speed(NamedTuple):
    rate: float
    """Samples a second."""
    cpu: float
    """The CPU seconds of all processes, for each sample."""


class Stopwatch:
    """Counts samples, time and the CPU time of this process and its children, from the moment that it is made."""

    def __init__(self) -> None:
        self._family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        self._busy, self._started, self._samples = self._cpu_seconds(), time.perf_counter(), 0

    def count(self, batch: Batch) -> None:
        """Reads one value of each frame: the pixels must be there, but a consumer's own work is not timed."""
        for key in batch:
            if key.startswith("observation.images.") and not key.endswith("_is_pad"):
                batch[key][..., -1, -1, -1].sum()
        self._samples += len(batch["index"])

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def speed(self) -> Speed:
        return Speed(self._samples / self.seconds, (self._cpu_seconds() - self._busy) / self._samples)

    def _cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self._family)


def steady(batches: Iterator[Batch], workers: int, seconds: float) -> tuple[Speed, Batch]:
    """Returns the speed after a warm-up, and the last batch. Workers finish in bursts, so it takes whole bursts."""
    for limit in (seconds / 4, seconds):
        watch = Stopwatch()
        while True:
            for batch in itertools.islice(batches, workers):
                watch.count(batch)
            if watch.seconds >= limit:
                break
    return watch.speed(), batch
