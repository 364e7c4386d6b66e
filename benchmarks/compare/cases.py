"""What is compared: the loaders, the cases that they take part in, and the job that one measurement is given."""

import itertools
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.workloads import WORKLOADS, Workload

TRAINERS = 4

# Mean distances from INTER_AREA in 8-bit levels. Another antialiasing filter differs by a few levels on
# fine detail, whereas swapped channels, a missed normalization or the wrong file differ by tens.
SAME_FILTER = 0.5
OTHER_FILTER = 8.0


class Setup(NamedTuple):
    """How to run one loader. To add a loader, write its `Setup`, list it in `LOADERS` and name it in a case."""

    # Takes the job, and returns the best settings for `job.cores` cores. They are saved with the results.
    settings: Callable[["Job"], dict[str, int]]
    # Takes the job and the settings, and gives an endless iterator of `Batch`.
    batches: Callable[..., AbstractContextManager[Iterator["Batch"]]]
    # Starts a service that several trainers share, and gives the keywords for `batches`.
    service: Callable[..., AbstractContextManager[dict[str, str]]] | None = None


@dataclass(frozen=True)
class Loader:
    # The module and the name of its `Setup`. The module is imported only in the process that measures it.
    setup: str
    title: str
    tolerance: float = SAME_FILTER
    # Settings that tell apart the loaders that share a `Setup`.
    variant: dict[str, Any] = field(default_factory=dict)


LOADERS = {
    "feedline": Loader("loaders.FEEDLINE_LOAD", "no cache", variant={"cache": 0}),
    "feedline-cache": Loader("loaders.FEEDLINE_LOAD", "Feedline"),
    "feedline-serve": Loader("loaders.FEEDLINE_SERVE", "Feedline"),
    "torch-pillow": Loader("pytorch.PILLOW", "PyTorch", tolerance=OTHER_FILTER),
    "torch-opencv": Loader("pytorch.OPENCV", "PyTorch"),
    "torch-resize": Loader("pytorch.TORCH_RESIZE", "PyTorch", tolerance=OTHER_FILTER),
    "grain": Loader("loaders.GRAIN", "Grain", variant={"resize": "area"}),
    "grain-torch": Loader("loaders.GRAIN", "Grain", tolerance=OTHER_FILTER, variant={"resize": "torch"}),
    "spdl": Loader("loaders.SPDL", "SPDL", variant={"resize": "area"}),
    "spdl-torch": Loader("loaders.SPDL", "SPDL", tolerance=OTHER_FILTER, variant={"resize": "torch"}),
    # Shows what giving up antialiasing would buy. The chart leaves it out.
    "spdl-linear": Loader("loaders.SPDL", "SPDL", variant={"resize": "linear"}),
    "spdl-reduced": Loader("loaders.SPDL", "OpenCV in SPDL", variant={"resize": "torch", "reduced": True}),
    "dali": Loader("loaders.DALI", "DALI", tolerance=OTHER_FILTER),
    "ffcv": Loader("ffcv.FFCV", "FFCV", variant={"operations": "custom"}),
    "ffcv-stock": Loader("ffcv.FFCV", "FFCV", variant={"operations": "stock"}),
    "joblib": Loader("loaders.JOBLIB", "joblib"),
    "ceiling": Loader("loaders.DECODE_ONLY", "decoding"),
}


class Timing(StrEnum):
    """What is timed. The values are shown above each case's table."""

    STEADY = "no cache"
    FILLING = "the first epoch of a fresh stream"
    CACHED = "after one epoch"
    TRAINERS = "four trainers for three epochs, from cold"


@dataclass(frozen=True)
class Case:
    workload: str
    timing: Timing
    # The loader that the others are compared with.
    subject: str
    others: tuple[str, ...]
    # Never the fastest of their kind here, so they run only when `--loader` names them.
    slower: tuple[str, ...] = ()
    # The number of files, as a multiple of `--files`.
    files: float = 1

    @property
    def usual_loaders(self) -> tuple[str, ...]:
        return (self.subject, *self.others)


_RARELY = ("torch-pillow", "joblib")

CASES = {
    "drive": Case(
        "drive",
        Timing.STEADY,
        "feedline",
        ("torch-opencv", "grain", "spdl", "dali", "ceiling"),
        ("torch-resize", "grain-torch", "spdl-torch", *_RARELY),
    ),
    "photo": Case(
        "photo",
        Timing.STEADY,
        "feedline",
        ("torch-resize", "grain-torch", "spdl-torch", "dali", "ceiling"),
        ("torch-opencv", "grain", "spdl", *_RARELY),
    ),
    "crop": Case(
        "crop",
        Timing.STEADY,
        "feedline",
        ("torch-resize", "grain-torch", "spdl-torch", "dali", "spdl-linear"),
        ("torch-opencv", "grain", "spdl", *_RARELY),
    ),
    # With fewer frames, the epoch would be over in a third of a second.
    "filling-drive": Case("drive", Timing.FILLING, "feedline-cache", ("feedline",), files=6),
    "filling-photo": Case("photo", Timing.FILLING, "feedline-cache", ("feedline",)),
    "filling-crop": Case("crop", Timing.FILLING, "feedline-cache", ("feedline",)),
    "cached-drive": Case("drive", Timing.CACHED, "feedline-cache", ("ffcv",), ("ffcv-stock",)),
    "cached-photo": Case("photo", Timing.CACHED, "feedline-cache", ("ffcv",), ("ffcv-stock",)),
    "cached-crop": Case("crop-500", Timing.CACHED, "feedline-cache", ("ffcv",), ("ffcv-stock",)),
    "trainers": Case("photo", Timing.TRAINERS, "feedline-serve", ("torch-resize",), ("torch-opencv", "torch-pillow")),
    # 256 files are 770 MB, far more than any processor's cache holds.
    "large": Case(
        "large",
        Timing.STEADY,
        "feedline",
        ("spdl-torch", "dali", "spdl-reduced"),
        ("torch-resize", "torch-opencv", "grain", "grain-torch", "spdl", *_RARELY),
        files=1 / 16,
    ),
}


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
