"""The consumer, the same for every loader, and its rate."""

import itertools
import statistics
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.cases import Timing
from benchmarks.job import Batch, Job

MIN_BATCHES = 8


def rate(batches: Iterator[Batch], job: Job) -> float:
    """Images a second, once start-up is over."""
    if job.case.timing is Timing.FILLING:
        # The first batches share the cores with start-up, and the last with the prefetching of the second epoch.
        edge = job.batches_an_epoch // 8
        return _slope(list(itertools.islice(_arrivals(batches), job.batches_an_epoch))[edge:-edge])
    for _ in range(job.batches_an_epoch if job.case.timing is Timing.CACHED else 1):
        next(batches)
    # The consumer never pauses from here on, so whatever was prefetched during start-up is used up
    # before the clock runs, and every timed batch had to be made while it ran.
    _consume(batches, job.warmup)
    return _slope(_consume(batches, job.seconds))


def touch(batch: Batch) -> None:
    """Reads one value of each image: the pixels must be there, but the consumer's own work isn't timed."""
    if batch.image is not None:
        batch.image[:, -1, -1, -1].sum()


def _arrivals(batches: Iterator[Batch]) -> Iterator[tuple[float, int]]:
    """When each batch arrived, and how many images had arrived by then."""
    total = 0
    start = time.perf_counter()
    while True:
        batch = next(batches)
        touch(batch)
        total += np.size(batch.index)
        yield time.perf_counter() - start, total


def _consume(batches: Iterator[Batch], seconds: float) -> list[tuple[float, int]]:
    arrivals = _arrivals(batches)
    seen = list(itertools.islice(arrivals, MIN_BATCHES))
    while seen[-1][0] < seconds:
        seen.append(next(arrivals))
    return seen


def _slope(arrivals: list[tuple[float, int]]) -> float:
    # Parallel workers finish in bursts. A slope through all arrivals, unlike a count over the elapsed
    # time, hardly depends on where in a burst the window happens to begin and end.
    return statistics.linear_regression(*zip(*arrivals, strict=True)).slope
