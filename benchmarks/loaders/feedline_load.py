"""Feedline, with its defaults unless the command line gives workers or threads."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import feedline
from benchmarks.job import Batch, Job


def settings(job: Job) -> dict[str, int]:
    return job.feedline_options


@contextmanager
def batches(job: Job, **pool: int) -> Iterator[Iterator[Batch]]:
    with feedline.load(job.folder, **stream_options(job), **pool) as stream:
        yield endless(stream)


def stream_options(job: Job) -> dict[str, Any]:
    workload = job.workload
    options = {key: getattr(workload, key) for key in ("batch_size", "size", "normalize", "layout")}
    if workload.crop:
        options["augment"] = [feedline.RandomResizedCrop(), feedline.HorizontalFlip()]
    if workload.max_side:
        options["max_side"] = workload.max_side
    return options | {"seed": job.seed}


def endless(stream: feedline.Stream) -> Iterator[Batch]:
    return (Batch(batch["image"], batch["index"]) for _ in itertools.count() for batch in stream)
