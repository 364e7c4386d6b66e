"""Feedline as a service: one new `feedline serve` with an empty cache, to which every trainer connects."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import feedline
from benchmarks.job import Batch, Job
from benchmarks.loaders import feedline_load

settings = feedline_load.settings


@contextmanager
def service(job: Job, **pool: int) -> Iterator[dict[str, str]]:
    flags = [f"--{key}={value}" for key, value in pool.items()]
    command = [sys.executable, "-m", "feedline", "serve", job.folder, "--bind", f"ipc://{job.scratch}/socket", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            ready = next((line for line in daemon.stdout or () if "ready" in line), None)
            if ready is None:
                raise RuntimeError("feedline serve ended before it was ready")
            yield {"address": ready.split()[-1]}
        finally:
            daemon.terminate()


@contextmanager
def batches(job: Job, address: str) -> Iterator[Iterator[Batch]]:
    with feedline.connect(address, **feedline_load.stream_options(job)) as stream:
        yield feedline_load.endless(stream)
