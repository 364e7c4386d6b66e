"""The consumer, the same for every loader, and its steady rate."""

import statistics
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.job import Batch

MIN_BATCHES = 8


def steady_rate(batches: Iterator[Batch], warmup: float, seconds: float) -> float:
    """Images a second, once start-up is over."""
    next(batches)
    # The consumer never pauses from here on, so whatever was prefetched during start-up is used up
    # before the clock runs, and every timed batch had to be made while it ran.
    _consume(batches, warmup)
    times, totals = _consume(batches, seconds)
    # Parallel workers finish in bursts. A slope through all arrivals, unlike a count over the elapsed
    # time, hardly depends on where in a burst the window happens to begin and end.
    return statistics.linear_regression(times, totals).slope


def _consume(batches: Iterator[Batch], seconds: float) -> tuple[list[float], list[int]]:
    """When each batch arrived, and how many images had arrived by then."""
    times: list[float] = []
    totals: list[int] = []
    total = 0
    start = time.perf_counter()
    while len(times) < MIN_BATCHES or times[-1] < seconds:
        image, index = next(batches)
        if image is not None:
            # One value of each image: the pixels must be there, but the consumer's own work isn't timed.
            image[:, -1, -1, -1].sum()
        total += np.size(index)
        totals.append(total)
        times.append(time.perf_counter() - start)
    return times, totals
