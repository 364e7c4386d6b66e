"""SPDL: threads over OpenCV, each given a whole batch, in the consumer's process."""

from collections.abc import Iterator
from contextlib import contextmanager

from spdl.pipeline import PipelineBuilder

from benchmarks.job import Batch, Job
from benchmarks.loaders import filters
from benchmarks.normalizing import Normalizer
from benchmarks.reading import Reader


def settings(job: Job) -> dict[str, int]:
    # With one to a core, cores idle while the event loop hands out the next batch.
    return {"threads": job.cores + 2}


@contextmanager
def batches(job: Job, threads: int, resize: str, reduced: bool = False) -> Iterator[Iterator[Batch]]:
    read, normalize = Reader(job, filters.named(resize), reduced), Normalizer(job)
    pipeline = (
        PipelineBuilder()
        .add_source(job.shuffled_batches())
        .pipe(lambda rows: Batch(normalize(read.batch(rows)), rows), concurrency=threads)
        .add_sink(2)
        .build(num_threads=threads, max_failures=0)
    )
    with pipeline.auto_stop():
        yield normalize.recycle(pipeline)
