"""What a loader is given, and what it gives back."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.workloads import WORKLOADS, Workload

BATCH_SIZE = 64


class Batch(NamedTuple):
    """Images, and their rows in `Job.paths`. Only the ceiling leaves the images out."""

    image: NDArray[np.float32] | None
    index: ArrayLike


@dataclass(frozen=True)
class Job:
    """One measurement. Its fields are plain, as it reaches its process as JSON."""

    loader: str
    workload_name: str
    folder: str
    cores: int
    seconds: float
    warmup: float
    feedline_options: dict[str, int]

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.workload_name]

    @property
    def batch_shape(self) -> tuple[int, int, int, int]:
        return (BATCH_SIZE, *self.workload.size, 3)

    @cached_property
    def paths(self) -> list[str]:
        return sorted(str(path) for path in Path(self.folder).iterdir())

    def shuffled_batches(self, seed: int = 0) -> Iterator[list[int]]:
        """Rows, reshuffled each epoch and without end, so that no peer's pipeline drains between epochs."""
        rng = random.Random(seed)
        rows = list(range(len(self.paths)))
        while True:
            rng.shuffle(rows)
            for start in range(0, len(rows), BATCH_SIZE):
                yield rows[start : start + BATCH_SIZE]
