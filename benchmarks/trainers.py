"""Several trainers on one dataset, each a process with a seed of its own, timed from a common start."""

import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from multiprocessing.synchronize import Barrier
from threading import BrokenBarrierError
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks import reference
from benchmarks.job import Batch, Job
from benchmarks.timing import touch

TRAINERS = 4
EPOCHS = 3

# A barrier can't be pickled, so the trainers inherit it.
_FORK = multiprocessing.get_context("fork")
_barrier: Barrier = _FORK.Barrier(TRAINERS)


class _Run(NamedTuple):
    start: float
    end: float
    rows: NDArray[np.int64]
    last: Batch


def race(job: Job, module: ModuleType, settings: dict[str, Any]) -> dict[str, Any]:
    """Images a second over all trainers, from the moment all are constructed until the last has finished."""
    service = module.service(job, **settings) if hasattr(module, "service") else nullcontext(settings)
    with service as arguments, ProcessPoolExecutor(TRAINERS, _FORK) as pool:
        jobs = [replace(job, seed=seed, epochs=EPOCHS) for seed in range(TRAINERS)]
        futures = [pool.submit(_train, each, module.__name__, arguments) for each in jobs]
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


def _train(job: Job, module: str, arguments: dict[str, Any]) -> _Run:
    try:
        with import_module(module).batches(job, **arguments) as batches:
            _barrier.wait()
            # The monotonic clock is the same in every process.
            start, rows = time.monotonic(), []
            for batch in itertools.islice(batches, EPOCHS * job.batches_an_epoch):
                touch(batch)
                rows.append(np.array(batch.index))
            end = time.monotonic()
            last = Batch(batch.image.copy(), rows[-1])
            # Shutting down would take time from those still running.
            _barrier.wait()
    except BaseException:
        _barrier.abort()
        raise
    return _Run(start, end, np.concatenate(rows), last)
