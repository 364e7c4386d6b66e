"""Eight trainers and a paused ninth share one daemon, whose workers are killed again and again.

The killing lasts 12 s. Set FEEDLINE_SOAK_SECONDS for a longer run.
"""

import concurrent.futures
import contextlib
import gc
import itertools
import os
import statistics
import threading
import time

import psutil
import pytest

import feedline
from tests.pictures import grainy, write_set
from tests.processes import is_running, linux_only, slots_of, wait_until

SECONDS = float(os.environ.get("FEEDLINE_SOAK_SECONDS", 12))
# In a shorter run, memory is still growing to its working size.
SECONDS_TO_CHECK_MEMORY = 120
# This is no multiple of the batch size or of a job's ranks, so every epoch has an uneven tail.
FILES = 203
WORKERS, PREFETCH, FEWEST_KILLS = 3, 4, 3
OPTIONS = {"batch_size": 8, "size": (48, 64), "prefetch": PREFETCH}
# The transport of each rank, for each training job.
JOBS = [("auto", "auto", "frames"), ("auto", "frames"), ("auto",), ("auto",), ("frames",)]

pytestmark = [linux_only, pytest.mark.slow, pytest.mark.timeout(SECONDS + 300)]


def check_epoch(batches, expected):
    """Every row must come exactly once, with the bytes of an undisturbed run."""
    rows = []
    for batch in batches:
        for row, image in zip(batch["index"].tolist(), batch["image"], strict=True):
            assert image.tobytes() == expected[row], f"row {row} was changed"
            rows.append(row)
    assert sorted(rows) == list(range(FILES))


class TrainingJob:
    """Ranks that take their batches in step, and check each epoch."""

    def __init__(self, seed, transports):
        self.seed, self.transports, self.steps = seed, transports, 0

    def run(self, daemon, expected, stop):
        with contextlib.ExitStack() as stack:
            options = OPTIONS | {"seed": self.seed, "world_size": len(self.transports)}
            ranks = [
                stack.enter_context(daemon.connect(rank=rank, transport=transport, **options))
                for rank, transport in enumerate(self.transports)
            ]
            while not stop.is_set():
                check_epoch(self._epoch(ranks), expected)
            # A lost worker is no reason to give up shared memory.
            uses_frames = [stream.stats()["transport"] == "frames" for stream in ranks]
            assert uses_frames == [transport == "frames" for transport in self.transports]

    def _epoch(self, ranks):
        for batches in zip(*ranks, strict=True):
            yield from batches
            self.steps += 1


def wait_for_progress(jobs, futures):
    """Waits until every batch that was under way has been delivered, and raises the error of a job that failed.

    A file counts as bad if three workers die on it, so the next kill must not meet the same batch.
    """
    goals = [job.steps + 2 * PREFETCH for job in jobs]

    def has_progressed():
        for future in futures:
            if future.done():
                future.result()
        return all(job.steps >= goal for job, goal in zip(jobs, goals, strict=True))

    wait_until(has_progressed)


def replace_oldest_worker(daemon, spared):
    """Kills a worker, waits until its replacement has joined, and returns the dead process."""
    workers = [psutil.Process(pid) for pid in daemon.worker_pids() if pid != spared.pid]
    victim = min(workers, key=psutil.Process.create_time)
    victim.kill()
    wait_until(lambda: len(pids := daemon.worker_pids()) == WORKERS and victim.pid not in pids)
    return victim


def test_killing_workers_loses_repeats_and_changes_nothing_and_leaves_nothing_behind(serve, tmp_path):
    folder = tmp_path / "pets"
    write_set(folder, FILES, height=96, width=128, draw=grainy)
    with feedline.load(folder, shuffle=False, workers=0, **OPTIONS) as stream:
        expected = [image.tobytes() for batch in stream for image in batch["image"]]
    assert len(set(expected)) == FILES

    daemon = serve(folder, "--workers", WORKERS, "--cache", 0)
    wait_until(lambda: len(daemon.worker_pids()) == WORKERS)
    # One worker is never killed, because a leak would not show in those that live for seconds.
    loader, spared = psutil.Process(daemon.process.pid), psutil.Process(daemon.worker_pids()[0])
    slots = slots_of(os.getpid())
    jobs = [TrainingJob(seed, transports) for seed, transports in enumerate(JOBS)]
    stop, killed, memory = threading.Event(), [], []

    with daemon.connect(**OPTIONS) as paused, concurrent.futures.ThreadPoolExecutor(len(jobs)) as pool:
        # These batches are checked only at the end, so that one that is overwritten while it is held shows.
        rest = iter(paused)
        held = list(itertools.islice(rest, 3))
        daemon.wait_until_idle()
        futures = [pool.submit(job.run, daemon, expected, stop) for job in jobs]
        try:
            wait_for_progress(jobs, futures)
            killed.append(replace_oldest_worker(daemon, spared))
            wait_for_progress(jobs, futures)
            # The daemon opens some descriptors once, when it first needs them, so they are counted only now. Each
            # trainer's connection is one that must be closed in the end.
            descriptors = loader.num_fds() - sum(map(len, JOBS)) - 1
            end = time.monotonic() + SECONDS
            while time.monotonic() < end or len(killed) < FEWEST_KILLS:
                killed.append(replace_oldest_worker(daemon, spared))
                wait_for_progress(jobs, futures)
                memory.append([process.memory_info().rss for process in (loader, spared, psutil.Process())])
        finally:
            stop.set()
        for future in futures:
            future.result()
        check_epoch(itertools.chain(held, rest), expected)
    assert daemon.status()["workers_lost"] == len(killed)

    if SECONDS >= SECONDS_TO_CHECK_MEMORY:
        quarter = len(memory) // 4
        for readings in zip(*memory, strict=True):
            assert statistics.median(readings[-quarter:]) < 1.1 * statistics.median(readings[quarter : 2 * quarter])

    del held, rest
    gc.collect()
    workers = [psutil.Process(pid) for pid in daemon.worker_pids()]
    wait_until(lambda: not daemon.status()["clients"])
    wait_until(lambda: slots_of(os.getpid()) <= slots and not any(slots_of(worker.pid) for worker in workers))
    wait_until(lambda: loader.num_fds() <= descriptors)
    daemon.stop()
    wait_until(lambda: not any(map(is_running, workers + killed)))
