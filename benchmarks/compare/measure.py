"""One measurement, as a process of its own: `python -m benchmarks.compare.measure JOB_JSON RESULT_FILE`."""

import itertools
import json
import multiprocessing
import pkgutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from multiprocessing.synchronize import Barrier
from pathlib import Path
from threading import BrokenBarrierError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.compare import reference
from benchmarks.compare.cases import LOADERS, TRAINERS, Batch, Job, Setup, Timing
from benchmarks.harness import slope, steady_part

MIN_BATCHES = 8
EPOCHS = 3

# A barrier can't be pickled, so the trainers inherit it.
_FORK = multiprocessing.get_context("fork")
_barrier: Barrier = _FORK.Barrier(TRAINERS)


def measure(job: Job) -> dict[str, Any]:
    setup = _setup(job)
    settings = setup.settings(job) | LOADERS[job.loader].variant
    if job.case.timing is Timing.TRAINERS:
        return _several_trainers(job, setup, settings) | {"settings": settings}
    with setup.batches(job, **settings) as batches:
        result = {"rate": _rate(batches, job), "settings": settings}
        if job.loader == "ceiling":
            return result
        # This batch is taken at full speed, when a buffer that is reused too early would show.
        image, index = next(batches)
        sample = Batch(image.copy(), list(index))
    return result | reference.check(sample, job)


def _setup(job: Job) -> Setup:
    module, name = LOADERS[job.loader].setup.split(".")
    return pkgutil.resolve_name(f"benchmarks.compare.{module}:{name}")


def _rate(batches: Iterator[Batch], job: Job) -> float:
    """Images a second, once start-up is over."""
    if job.case.timing is Timing.FILLING:
        return slope(steady_part(list(itertools.islice(_arrivals(batches), job.batches_an_epoch))))
    for _ in range(job.batches_an_epoch if job.case.timing is Timing.CACHED else 1):
        next(batches)
    # The consumer never pauses from here on, so whatever was prefetched during start-up is used up
    # before the clock runs, and every timed batch had to be made while it ran.
    _consume(batches, job.warmup)
    return slope(_consume(batches, job.seconds))


def _touch(batch: Batch) -> None:
    """Reads one value of each image: the pixels must be there, but the consumer's own work isn't timed."""
    if batch.image is not None:
        batch.image[:, -1, -1, -1].sum()


def _arrivals(batches: Iterator[Batch]) -> Iterator[tuple[float, int]]:
    """When each batch arrived, and how many images had arrived by then."""
    total = 0
    start = time.perf_counter()
    while True:
        batch = next(batches)
        _touch(batch)
        total += np.size(batch.index)
        yield time.perf_counter() - start, total


def _consume(batches: Iterator[Batch], seconds: float) -> list[tuple[float, int]]:
    arrivals = _arrivals(batches)
    seen = list(itertools.islice(arrivals, MIN_BATCHES))
    while seen[-1][0] < seconds:
        seen.append(next(arrivals))
    return seen


class _Run(NamedTuple):
    start: float
    end: float
    rows: NDArray[np.int64]
    last: Batch


def _several_trainers(job: Job, setup: Setup, settings: dict[str, Any]) -> dict[str, Any]:
    """Images a second over all trainers, from the moment all are constructed until the last has finished."""
    service = setup.service(job, **settings) if setup.service else nullcontext(settings)
    with service as arguments, ProcessPoolExecutor(TRAINERS, _FORK) as pool:
        jobs = [replace(job, seed=seed, epochs=EPOCHS) for seed in range(TRAINERS)]
        futures = [pool.submit(_train, each, arguments) for each in jobs]
        if errors := [error for future in futures if (error := future.exception())]:
            # The others only report the barrier that the first failure broke.
            raise next((error for error in errors if not isinstance(error, BrokenBarrierError)), errors[0])
        runs = [future.result() for future in futures]

    for run in runs:
        if np.any(np.sort(run.rows.reshape(EPOCHS, -1)) != np.arange(len(job.paths))):
            raise reference.WrongOutput("expected every row once in each epoch")
    if len({run.rows.tobytes() for run in runs}) < TRAINERS:
        raise reference.WrongOutput("expected each trainer to have an order of its own")
    checked = max((reference.check(run.last, job) for run in runs), key=lambda each: each["error_levels"])
    seconds = max(run.end for run in runs) - min(run.start for run in runs)
    return {"rate": TRAINERS * EPOCHS * len(job.paths) / seconds, "wall_seconds": seconds, **checked}


def _train(job: Job, arguments: dict[str, Any]) -> _Run:
    try:
        with _setup(job).batches(job, **arguments) as batches:
            _barrier.wait()
            # The monotonic clock is the same in every process.
            start, rows = time.monotonic(), []
            for batch in itertools.islice(batches, EPOCHS * job.batches_an_epoch):
                _touch(batch)
                rows.append(np.array(batch.index))
            end = time.monotonic()
            last = Batch(batch.image.copy(), rows[-1])
            # Shutting down would take time from those still running.
            _barrier.wait()
    except BaseException:
        _barrier.abort()
        raise
    return _Run(start, end, np.concatenate(rows), last)


if __name__ == "__main__":
    try:
        outcome = measure(Job(**json.loads(sys.argv[1])))
    except ModuleNotFoundError as error:
        outcome = {"problem": f"not installed ({error})"}
    Path(sys.argv[2]).write_text(json.dumps(outcome))
