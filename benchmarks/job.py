"""What a loader is given, and what it gives back."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.cases import CASES, Case
from benchmarks.workloads import BATCH_SIZE as BATCH_SIZE
from benchmarks.workloads import WORKLOADS, Workload


class Batch(NamedTuple):
    """Images, and their rows in `Job.paths`. Only the ceiling leaves the images out."""

    image: NDArray[np.float32] | None
    index: ArrayLike


@dataclass(frozen=True)
class Job:
    """One measurement. Its fields are plain, as it reaches its process as JSON."""

    loader: str
    case_name: str
    folder: str
    # For a loader's own files. It lasts for all the rounds of a case.
    scratch: str
    cores: int
    seconds: float
    warmup: float
    feedline_options: dict[str, int]
    seed: int = 0
    epochs: int | None = None

    @property
    def case(self) -> Case:
        return CASES[self.case_name]

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.case.workload]

    @property
    def batch_shape(self) -> tuple[int, int, int, int]:
        return (self.workload.batch_size, *self.workload.size, 3)

    @property
    def batches_an_epoch(self) -> int:
        return len(self.paths) // self.workload.batch_size

    @cached_property
    def paths(self) -> list[str]:
        return sorted(str(path) for path in Path(self.folder).iterdir())

    def shuffled_batches(self) -> Iterator[list[int]]:
        """Rows, reshuffled each epoch and in one sequence, so that no peer's pipeline drains between epochs."""
        rng = random.Random(self.seed)
        rows = list(range(len(self.paths)))
        size = self.workload.batch_size
        for _ in itertools.islice(itertools.count(), self.epochs):
            rng.shuffle(rows)
            for start in range(0, len(rows), size):
                yield rows[start : start + size]
