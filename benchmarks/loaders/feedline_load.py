"""Feedline, with its defaults unless the command line gives workers or threads."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.job import BATCH_SIZE, Batch, Job
from feedline import load


def settings(job: Job) -> dict[str, int]:
    return job.feedline_options


@contextmanager
def batches(job: Job, **options: int) -> Iterator[Iterator[Batch]]:
    workload = job.workload
    with load(
        job.folder,
        batch_size=BATCH_SIZE,
        size=workload.size,
        normalize=workload.normalize,
        layout=workload.layout,
        cache=0,
        **options,
    ) as stream:
        yield (Batch(batch["image"], batch["index"]) for _ in itertools.count() for batch in stream)
