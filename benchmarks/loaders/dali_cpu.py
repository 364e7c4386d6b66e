"""NVIDIA DALI on the CPU, in the consumer's process."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.data_node import DataNode

from benchmarks.job import Batch, Job
from benchmarks.normalizing import Normalizer
from benchmarks.workloads import CROP_AREA, CROP_ASPECT


def settings(job: Job) -> dict[str, int]:
    return {"threads": job.cores}


@contextmanager
def batches(job: Job, threads: int) -> Iterator[Iterator[Batch]]:
    @pipeline_def(batch_size=job.workload.batch_size, num_threads=threads, device_id=None)
    def graph() -> tuple[DataNode, DataNode]:
        rows = list(range(len(job.paths)))
        encoded, index = fn.readers.file(files=job.paths, labels=rows, shuffle_after_epoch=True)
        if job.workload.crop:
            # Decodes only the window.
            image = fn.decoders.image_random_crop(
                encoded, device="cpu", output_type=types.RGB, random_area=CROP_AREA, random_aspect_ratio=CROP_ASPECT
            )
        else:
            image = fn.decoders.image(encoded, device="cpu", output_type=types.RGB)
        # DALI has no area filter; this is its cheapest one that antialiases.
        image = fn.resize(image, size=job.workload.size, interp_type=types.INTERP_LINEAR, antialias=True)
        if job.workload.crop:
            image = fn.flip(image, horizontal=fn.random.coin_flip())
        return image, index

    pipeline = graph()
    pipeline.build()
    # On the CPU, crop_mirror_normalize is several times slower than this, in either layout.
    normalize = Normalizer(job)

    def arrivals() -> Iterator[Batch]:
        while True:
            pixels, index = pipeline.run()
            yield Batch(normalize(np.asarray(pixels.as_tensor())), index.as_array())

    yield normalize.recycle(arrivals())
