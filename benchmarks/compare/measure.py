"""One measurement, as a process of its own: `python -m benchmarks.compare.measure STEP JOB_JSON RESULT_FILE`."""

import importlib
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
from benchmarks.compare.cases import CEILINGS, LOADERS, TRAINERS, Batch, Job, Setup, Timing
from benchmarks.compare.pixels import resize_filter
from benchmarks.harness import slope

MIN_BATCHES = 8

# A barrier can't be pickled, so the trainers inherit it.
_FORK = multiprocessing.get_context("fork")
_barrier: Barrier = _FORK.Barrier(TRAINERS)


def prepare(job: Job) -> dict[str, Any]:
    if (setup := _setup(job)).prepare:
        setup.prepare(job, **_settings(job))
    return {}


def measure(job: Job) -> dict[str, Any]:
    setup, settings = _setup(job), _settings(job)
    if job.case.timing is Timing.TRAINERS:
        return _several_trainers(job, setup, settings) | {"settings": settings}
    # A peer's libraries, such as torch, may be ones that a trainer imports anyway.
    for module in setup.imports:
        importlib.import_module(module)
    resize_filter(settings.get("resize", "area"))

    opened = time.monotonic()
    with setup.batches(job, **settings) as batches:
        if job.epochs:
            run = _run_epochs(batches, job)
            result = {"rate": _rate_once_started(run, job), "wall_seconds": run.arrivals[-1] - opened}
            sample = run.last
        else:
            result = {"rate": _steady_rate(batches, job)}
            sample = _copy(next(batches))
    if job.loader not in CEILINGS:
        if job.epochs:
            reference.check_rows(run.rows, job)
        result |= reference.check(sample, job)
    return result | {"settings": settings}


def _settings(job: Job) -> dict[str, Any]:
    return _setup(job).settings(job) | LOADERS[job.loader].variant


def _setup(job: Job) -> Setup:
    module, name = LOADERS[job.loader].setup.split(".")
    return pkgutil.resolve_name(f"benchmarks.compare.{module}:{name}")


def _steady_rate(batches: Iterator[Batch], job: Job) -> float:
    """Images a second, once start-up is over."""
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


def _copy(batch: Batch) -> Batch:
    """For the check. The batch was taken at full speed, when a buffer that is reused too early would show."""
    return Batch(None if batch.image is None else batch.image.copy(), np.array(batch.index))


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
    # By the monotonic clock, which is the same in every process.
    start: float
    arrivals: list[float]
    rows: NDArray[np.int64]
    last: Batch


def _run_epochs(batches: Iterator[Batch], job: Job) -> _Run:
    start, arrivals, rows = time.monotonic(), [], []
    for batch in itertools.islice(batches, job.epochs * job.batches_an_epoch):
        _touch(batch)
        rows.append(np.array(batch.index))
        arrivals.append(time.monotonic())
    return _Run(start, arrivals, np.concatenate(rows), _copy(batch))


def _rate_once_started(run: _Run, job: Job) -> float:
    """Images a second to the very end, leaving out the batches that a loader may have prefetched during start-up."""
    early = min(2 * job.cores + 4, len(run.arrivals) // 2)
    return (len(run.arrivals) - early) * job.workload.batch_size / (run.arrivals[-1] - run.arrivals[early - 1])


def _several_trainers(job: Job, setup: Setup, settings: dict[str, Any]) -> dict[str, Any]:
    """Images a second over all trainers, from the moment all are constructed until the last has finished."""
    service = setup.service(job, **settings) if setup.service else nullcontext(settings)
    with service as arguments, ProcessPoolExecutor(TRAINERS, _FORK) as pool:
        jobs = [replace(job, seed=seed) for seed in range(TRAINERS)]
        futures = [pool.submit(_train, each, arguments) for each in jobs]
        if errors := [error for future in futures if (error := future.exception())]:
            # The others only report the barrier that the first failure broke.
            raise next((error for error in errors if not isinstance(error, BrokenBarrierError)), errors[0])
        runs = [future.result() for future in futures]

    for run in runs:
        reference.check_rows(run.rows, job)
    if len({run.rows.tobytes() for run in runs}) < TRAINERS:
        raise reference.WrongOutput("expected each trainer to have an order of its own")
    checked = max((reference.check(run.last, job) for run in runs), key=lambda each: each["error_levels"])
    seconds = max(run.arrivals[-1] for run in runs) - min(run.start for run in runs)
    return {"rate": TRAINERS * job.epochs * len(job.paths) / seconds, "wall_seconds": seconds, **checked}


def _train(job: Job, arguments: dict[str, Any]) -> _Run:
    try:
        with _setup(job).batches(job, **arguments) as batches:
            _barrier.wait()
            run = _run_epochs(batches, job)
            # Shutting down would take time from those still running.
            _barrier.wait()
    except BaseException:
        _barrier.abort()
        raise
    return run


if __name__ == "__main__":
    try:
        outcome = {"prepare": prepare, "measure": measure}[sys.argv[1]](Job(**json.loads(sys.argv[2])))
    except ModuleNotFoundError as error:
        outcome = {"problem": f"not installed ({error})"}
    Path(sys.argv[3]).write_text(json.dumps(outcome))
