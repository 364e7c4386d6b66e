"""The loaders to compare. A new one is a file here and a line in `LOADERS`.

Its file is imported only in the process that measures it, and has two functions:

- `settings(job)`: its best settings for `job.cores` cores, which are saved with the results;
- `batches(job, **settings)`: a context manager that gives an endless iterator of `Batch`.
"""

from dataclasses import dataclass
from enum import StrEnum


class Role(StrEnum):
    SUBJECT = "subject"
    PEER = "peer"
    CEILING = "ceiling"


# Mean distances from INTER_AREA in 8-bit levels. Another antialiasing filter differs by a few levels on
# fine detail, whereas swapped channels, a missed normalization or the wrong file differ by tens.
SAME_FILTER = 0.5
OTHER_FILTER = 8.0


@dataclass(frozen=True)
class Loader:
    module: str
    role: Role = Role.PEER
    tolerance: float = SAME_FILTER


LOADERS = {
    "feedline": Loader("feedline_load", Role.SUBJECT),
    "torch-pillow": Loader("torch_pillow", tolerance=OTHER_FILTER),
    "torch-opencv": Loader("torch_opencv"),
    "torch-resize": Loader("torch_resize", tolerance=OTHER_FILTER),
    "grain": Loader("grain_threads"),
    "spdl": Loader("spdl_threads"),
    "dali": Loader("dali_cpu", tolerance=OTHER_FILTER),
    "joblib": Loader("joblib_queue"),
    "ceiling": Loader("decode_only", Role.CEILING),
}
