"""The loaders to compare. A new one is a file here, a line in `LOADERS` and its name in a case.

Its file is imported only in the process that measures it, and has two functions:

- `settings(job)`: its best settings for `job.cores` cores, which are saved with the results;
- `batches(job, **settings)`: a context manager that gives an endless iterator of `Batch`.

A loader that several trainers share also has `service(job, **settings)`, a context manager that starts it and
gives the keywords for `batches`.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Role(StrEnum):
    FEEDLINE = "feedline"
    PEER = "peer"
    CEILING = "ceiling"


# Mean distances from INTER_AREA in 8-bit levels. Another antialiasing filter differs by a few levels on
# fine detail, whereas swapped channels, a missed normalization or the wrong file differ by tens.
SAME_FILTER = 0.5
OTHER_FILTER = 8.0


@dataclass(frozen=True)
class Loader:
    module: str
    title: str
    role: Role = Role.PEER
    tolerance: float = SAME_FILTER
    # Settings that tell apart the loaders of one module.
    variant: dict[str, Any] = field(default_factory=dict)


LOADERS = {
    "feedline": Loader("feedline_load", "no cache", Role.FEEDLINE, variant={"cache": 0}),
    "feedline-cache": Loader("feedline_load", "Feedline", Role.FEEDLINE),
    "feedline-serve": Loader("feedline_serve", "Feedline", Role.FEEDLINE),
    "torch-pillow": Loader("torch_pillow", "PyTorch", tolerance=OTHER_FILTER),
    "torch-opencv": Loader("torch_opencv", "PyTorch"),
    "torch-resize": Loader("torch_resize", "PyTorch", tolerance=OTHER_FILTER),
    "grain": Loader("grain_threads", "Grain", variant={"resize": "area"}),
    "grain-torch": Loader("grain_threads", "Grain", tolerance=OTHER_FILTER, variant={"resize": "torch"}),
    "spdl": Loader("spdl_threads", "SPDL", variant={"resize": "area"}),
    "spdl-torch": Loader("spdl_threads", "SPDL", tolerance=OTHER_FILTER, variant={"resize": "torch"}),
    # Shows what giving up antialiasing would buy. No target counts it.
    "spdl-linear": Loader("spdl_threads", "SPDL", variant={"resize": "linear"}),
    "spdl-reduced": Loader("spdl_threads", "OpenCV in SPDL", variant={"resize": "torch", "reduced": True}),
    "dali": Loader("dali_cpu", "DALI", tolerance=OTHER_FILTER),
    "ffcv": Loader("ffcv_raw", "FFCV", variant={"operations": "custom"}),
    "ffcv-stock": Loader("ffcv_raw", "FFCV", variant={"operations": "stock"}),
    "joblib": Loader("joblib_queue", "joblib"),
    "ceiling": Loader("decode_only", "decoding", Role.CEILING),
}
