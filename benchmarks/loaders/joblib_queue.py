"""The plain design: one producer process with joblib threads, and a multiprocessing queue."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.queues import Queue

from joblib import Parallel, delayed

from benchmarks.job import Batch, Job
from benchmarks.loaders.producers import running
from benchmarks.normalizing import Normalizer
from benchmarks.reading import Reader


def settings(job: Job) -> dict[str, int]:
    return {"threads": job.cores}


@contextmanager
def batches(job: Job, threads: int) -> Iterator[Iterator[Batch]]:
    queue: Queue = multiprocessing.Queue(maxsize=2 * threads)
    # The queue pickles and pipes every byte, so batches cross as uint8 and become float32 on arrival.
    normalize = Normalizer(job)
    with running(_produce, [(job, threads, queue)], queue) as arrivals:
        yield normalize.recycle(Batch(normalize(pixels), rows) for pixels, rows in arrivals)


def _produce(job: Job, threads: int, queue: Queue) -> None:
    read = Reader(job)

    def send(rows: list[int]) -> None:
        queue.put((read.batch(rows), rows))

    # One endless call with a batch for each task: a call for each batch would idle about 10 ms every time.
    Parallel(threads, backend="threading", batch_size=1)(map(delayed(send), job.shuffled_batches()))
