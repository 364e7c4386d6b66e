"""What is compared: the loaders, the cases that they take part in, and the job that one measurement is given."""

import itertools
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial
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
    # Takes the job and the settings, and gives an iterator of `Batch` that lasts for at least `job.epochs`.
    batches: Callable[..., AbstractContextManager[Iterator["Batch"]]]
    # Starts a service that several trainers share, and gives the keywords for `batches`.
    service: Callable[..., AbstractContextManager[dict[str, str]]] | None = None
    # Takes the job and the settings. It runs untimed, in a process of its own, before a case's first round.
    prepare: Callable[..., None] | None = None
    # The modules that `batches` imports. They are imported before any clock starts.
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loader:
    # The module and the name of its `Setup`. The module is imported only in the process that measures it.
    setup: str
    title: str
    tolerance: float = SAME_FILTER
    # Settings that tell apart the loaders that share a `Setup`.
    variant: dict[str, Any] = field(default_factory=dict)
    # Whether it takes gigabytes of new memory while it is timed.
    fills_memory: bool = False

    @property
    def is_prepared(self) -> bool:
        """Whether its `Setup` has a `prepare`. Importing the `Setup` to find out could take seconds."""
        return self.setup.startswith(("loaders.FEEDLINE", "ffcv."))


LOADERS = {
    "feedline": Loader("loaders.FEEDLINE_LOAD", "Feedline", fills_memory=True),
    "feedline-nocache": Loader("loaders.FEEDLINE_LOAD", "Feedline", variant={"cache": 0}),
    "feedline-dir": Loader("loaders.FEEDLINE_DIR", "Feedline", variant={"cache": "20GB"}),
    "feedline-serve": Loader("loaders.FEEDLINE_SERVE", "Feedline", fills_memory=True),
    "baseline": Loader("loaders.FEEDLINE_LOAD", "the baseline", fills_memory=True),
    "baseline-nocache": Loader("loaders.FEEDLINE_LOAD", "the baseline", variant={"cache": 0}),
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
    "ffcv-quasi": Loader("ffcv.FFCV", "FFCV", variant={"operations": "custom", "os_cache": False}),
    "joblib": Loader("loaders.JOBLIB", "joblib"),
    "ceiling": Loader("loaders.DECODE_ONLY", "decoding"),
    "disk": Loader("disk.READ_ONLY", "the disk"),
}
# These make no images, so there is nothing to check.
CEILINGS = ("ceiling", "disk")


class Timing(StrEnum):
    """What is timed. The values are shown above each case's table."""

    FIRST = "the first epoch"
    THREE = "the first three epochs"
    WARM = "a second run's first epoch, from the page cache"
    COLD = "a second run's first epoch, from the disk"
    STEADY = "no cache"
    CACHED = "after one epoch"
    TRAINERS = "four trainers for three epochs, from cold"

    @property
    def epochs(self) -> int | None:
        """How many epochs are timed, or None if a number of seconds is."""
        return {"THREE": 3, "TRAINERS": 3, "STEADY": None, "CACHED": None}.get(self.name, 1)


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


def _from_files(name: str, peers: tuple[str, ...], slower: tuple[str, ...], files: int = 1) -> dict[str, Case]:
    """The cases of a workload that begin with nothing cached."""
    case = partial(Case, name, files=files)
    return {
        f"first-{name}": case(Timing.FIRST, "feedline", ("feedline-nocache", *peers), (*slower, "dali", *_RARELY)),
        f"nocache-{name}": case(Timing.FIRST, "feedline-nocache", ("baseline-nocache",)),
        f"epochs-{name}": case(Timing.THREE, "feedline", ("baseline",)),
    }


def _from_stored_pixels(name: str, workload: str, files: int) -> dict[str, Case]:
    """The cases that begin with a full `cache_dir`. They share it, and the cold one empties the page cache."""
    case = partial(Case, workload, files=files)
    return {
        f"warm-{name}": case(Timing.WARM, "feedline-dir", ("ffcv",), ("ffcv-stock",)),
        f"cold-{name}": case(Timing.COLD, "feedline-dir", ("ffcv-quasi", "disk"), ("ffcv",)),
    }


_RARELY = ("torch-pillow", "joblib")
_AREA_PEERS = ("torch-opencv", "grain", "spdl")
_TORCH_PEERS = ("torch-resize", "grain-torch", "spdl-torch")

# Neighbours with the same workload and number of files share their files.
CASES = {
    # With fewer frames, the epoch would be over in a third of a second.
    **_from_files("drive", _AREA_PEERS, (*_TORCH_PEERS, "ceiling"), files=6),
    **_from_files("photo", _TORCH_PEERS, (*_AREA_PEERS, "ceiling")),
    **_from_files("crop", _TORCH_PEERS, (*_AREA_PEERS, "spdl-linear")),
    # Each is 5 to 6 GB of raw pixels, so that a quarter of it has room for a loader's processes and buffers.
    **_from_stored_pixels("drive", "drive", files=32),
    **_from_stored_pixels("photo", "photo", files=8),
    **_from_stored_pixels("crop", "crop-500", files=3),
    "cached-drive": Case("drive", Timing.CACHED, "feedline", ("ffcv",), ("ffcv-stock",)),
    "cached-photo": Case("photo", Timing.CACHED, "feedline", ("ffcv",), ("ffcv-stock",)),
    "cached-crop": Case("crop-500", Timing.CACHED, "feedline", ("ffcv",), ("ffcv-stock",)),
    "trainers": Case("photo", Timing.TRAINERS, "feedline-serve", ("torch-resize",), ("torch-opencv", "torch-pillow")),
    # 256 files are 770 MB, far more than any processor's cache holds.
    "large": Case(
        "large",
        Timing.STEADY,
        "feedline-nocache",
        ("spdl-torch", "dali", "spdl-reduced"),
        ("torch-resize", "torch-opencv", "grain", "grain-torch", "spdl", *_RARELY),
        files=1 / 16,
    ),
}


class Batch(NamedTuple):
    """Images, and their rows in `Job.paths`. Only the ceilings leave the images out."""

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
    epochs: int | None
    seed: int = 0

    @property
    def case(self) -> Case:
        return CASES[self.case_name]

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.case.workload]

    @property
    def cache_dir(self) -> Path:
        return Path(self.scratch, "cache")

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
