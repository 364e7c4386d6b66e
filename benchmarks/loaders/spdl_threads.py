"""SPDL: threads over OpenCV, each given a whole batch, in the consumer's process."""

from collections.abc import Iterator
from contextlib import contextmanager

from spdl.pipeline import PipelineBuilder

from benchmarks.job import Batch, Job
from benchmarks.pixels import Normalizer, read_batch


def settings(job: Job) -> dict[str, int]:
    # With one to a core, cores idle while the event loop hands out the next batch.
    return {"threads": job.cores + 2}


@contextmanager
def batches(job: Job, threads: int) -> Iterator[Iterator[Batch]]:
    normalize = Normalizer(job)
    pipeline = (
        PipelineBuilder()
        .add_source(job.shuffled_batches())
        .pipe(lambda rows: Batch(normalize(read_batch(job, rows)), rows), concurrency=threads)
        .add_sink(2)
        .build(num_threads=threads, max_failures=0)
    )
    with pipeline.auto_stop():
        yield normalize.recycle(pipeline)
