"""PyTorch's DataLoader with persistent workers, around any function that reads one image."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from benchmarks.cases import Timing
from benchmarks.job import Batch, Job
from benchmarks.normalizing import Normalizer
from benchmarks.trainers import TRAINERS

Read = Callable[[str, NDArray[np.uint8]], None]


class WholeBatches(Dataset):
    def __init__(self, job: Job, read: Read) -> None:
        self._job = job
        self._read = read

    def __getitem__(self, rows: list[int]) -> tuple[torch.Tensor, list[int]]:
        # Straight into shared memory, as the default collation does, so that sending copies nothing.
        storage = torch.UntypedStorage._new_shared(int(np.prod(self._job.batch_shape)))
        pixels = torch.empty(0, dtype=torch.uint8).set_(storage).view(self._job.batch_shape)
        for row, out in zip(rows, pixels.numpy(), strict=True):
            self._read(self._job.paths[row], out)
        return pixels, rows


def settings(job: Job) -> dict[str, int]:
    # Workers take turns, so with one to a core each idles while the consumer waits for another.
    loaders = TRAINERS if job.case.timing is Timing.TRAINERS else 1
    return {"workers": job.cores // loaders + 1}


@contextmanager
def batches(job: Job, workers: int, reader: Callable[[Job], Read]) -> Iterator[Iterator[Batch]]:
    loader = DataLoader(
        WholeBatches(job, reader(job)),
        batch_size=None,
        sampler=job.shuffled_batches(),
        num_workers=workers,
        persistent_workers=True,
    )
    # Every batch crosses in fresh shared memory, paid for by the page. So it crosses as uint8, a quarter
    # of the pages, and becomes float32 on arrival.
    normalize = Normalizer(job)

    # A function, so that the workers don't begin before the first batch is asked for.
    def arrivals() -> Iterator[Batch]:
        for raw, rows in loader:
            yield Batch(normalize(raw.numpy()), rows)

    with closing(normalize.recycle(arrivals())) as recycled:
        yield recycled
