"""FFCV on a file of raw pixels, whose conversion is not timed."""

import filecmp
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from ffcv import DatasetWriter, Loader
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
from ffcv.loader import OrderOption
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation
from ffcv.pipeline.state import State
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip
from ffcv.writer import MIN_PAGE_SIZE
from numpy.typing import NDArray

from benchmarks.compare.cases import Batch, Job, Setup
from benchmarks.compare.pixels import Pixels, Reader, coefficients, decode
from benchmarks.workloads import CROP_AREA, CROP_ASPECT, Workload

# FFCV allocates its buffers anew for each pass, and then faults on every page. So a pass is many epochs long,
# unless the first epoch is what is timed.
EPOCHS_A_PASS = 128


def settings(job: Job) -> dict[str, int]:
    # Fewer buffers than its default stay in the processor's cache for longer.
    return {"threads": job.cores, "batches_ahead": 1}


@contextmanager
def batches(
    job: Job, threads: int, batches_ahead: int, operations: str, os_cache: bool = True
) -> Iterator[Iterator[Batch]]:
    loader = Loader(
        _file(job),
        job.workload.batch_size,
        num_workers=threads,
        os_cache=os_cache,
        # With its own cache of pages, a fully random order would hold the whole file in memory.
        order=OrderOption.RANDOM if os_cache else OrderOption.QUASI_RANDOM,
        indices=np.tile(np.arange(len(job.paths), dtype=np.uint64), job.epochs or EPOCHS_A_PASS),
        pipelines={"image": _pipeline(job.workload, operations), "index": [IntDecoder()]},
        batches_ahead=batches_ahead,
    )
    yield (Batch(image, index.ravel().copy()) for _ in itertools.count() for image, index in loader)


def _pipeline(workload: Workload, operations: str) -> list[Operation]:
    # Its crop decoder resizes with OpenCV's INTER_AREA, and has no other filter.
    crop = RandomResizedCropRGBImageDecoder(workload.size, CROP_AREA, CROP_ASPECT)
    decoder = crop if workload.crop else SimpleRGBImageDecoder()
    if operations == "custom":
        return [decoder, Finish(workload)]
    normalize = NormalizeImage(255 * np.array(workload.mean), 255 * np.array(workload.std), np.float32)
    return [decoder, RandomHorizontalFlip(), normalize] if workload.crop else [decoder, normalize]


class _Samples:
    """Whole images if they are to be cropped, and otherwise at their final size."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._latest: tuple[str, Pixels] | None = None

    def __len__(self) -> int:
        return len(self._job.paths)

    def __getitem__(self, row: int) -> tuple[Pixels, int]:
        path = self._job.paths[row]
        # Neighbouring files are mostly copies of one image, and converting it once saves minutes.
        if not (self._latest and filecmp.cmp(path, self._latest[0], shallow=False)):
            self._latest = path, self._convert(path)
        return self._latest[1], row

    def _convert(self, path: str) -> Pixels:
        if self._job.workload.crop:
            return decode(path)
        pixels = np.empty(self._job.batch_shape[1:], np.uint8)
        Reader(self._job)(path, pixels)
        return pixels


def _file(job: Job) -> str:
    return str(Path(job.scratch, "raw.beton"))


def convert(job: Job, **settings: object) -> None:
    if not os.path.exists(path := _file(job)):
        fields = {"image": RGBImageField("raw", max_resolution=job.workload.max_side), "index": IntField()}
        # The quasi-random order holds two pages for each sample of a batch. Only the smallest pages fit the limit.
        DatasetWriter(f"{path}.part", fields, MIN_PAGE_SIZE, job.cores).from_indexed_dataset(_Samples(job))
        os.rename(f"{path}.part", path)


class Finish(Operation):
    """Flips and normalizes, since FFCV's own two operations for that don't vectorize on a CPU."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self._workload = workload

    def declare_state_and_memory(self, previous: State) -> tuple[State, AllocationQuery]:
        dtype = np.dtype(np.float32)
        return replace(previous, jit_mode=True, dtype=dtype), AllocationQuery(previous.shape, dtype)

    def generate_code(self) -> Callable[..., NDArray[np.float32]]:
        scale, offset = (each[0].ravel() for each in coefficients(self._workload))
        height, width = self._workload.size
        flip_share = 0.5 if self._workload.crop else 0.0
        parallel_range = Compiler.get_iterator()

        def finish(images: NDArray[np.uint8], out: NDArray[np.float32]) -> NDArray[np.float32]:
            for number in parallel_range(len(images)):
                source, target = images[number].reshape(height, 3 * width), out[number].reshape(height, 3 * width)
                mirrored = np.random.random() < flip_share
                for y in range(height):
                    row, result = source[y], target[y]
                    if mirrored:
                        for x in range(width):
                            for channel in range(3):
                                value = np.float32(row[3 * (width - 1 - x) + channel])
                                result[3 * x + channel] = value * scale[channel] + offset[channel]
                    else:
                        for x in range(3 * width):
                            result[x] = np.float32(row[x]) * scale[x] + offset[x]
            return out

        finish.is_parallel = True
        return finish


FFCV = Setup(settings, batches, prepare=convert)
