"""The comparisons: a workload, a way of timing it and the loaders that take part."""

from dataclasses import dataclass
from enum import StrEnum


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
    # Never the fastest of their kind here, so they run only when `--loaders` names them.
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
