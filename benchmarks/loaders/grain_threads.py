"""Grain: threads over OpenCV, in the consumer's process."""

import itertools
from collections.abc import Iterator
from contextlib import closing, contextmanager

import grain

from benchmarks.job import Batch, Job
from benchmarks.loaders import filters
from benchmarks.normalizing import Normalizer
from benchmarks.reading import Reader


def settings(job: Job) -> dict[str, int]:
    return {"threads": job.cores, "prefetch": 2 * job.cores}


@contextmanager
def batches(job: Job, threads: int, prefetch: int, resize: str) -> Iterator[Iterator[Batch]]:
    # Grain's own shuffle is a Python call for each sample, which holds the GIL. Shuffle whole epochs instead.
    plan = list(itertools.islice(job.shuffled_batches(), 16 * job.batches_an_epoch))
    read, normalize = Reader(job, filters.named(resize)), Normalizer(job)
    dataset = (
        grain.MapDataset.source(plan)
        .repeat()
        .map(lambda rows: Batch(normalize(read.batch(rows)), rows))
        .to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=prefetch))
    )
    with closing(iter(dataset)) as iterator:
        yield normalize.recycle(iterator)
