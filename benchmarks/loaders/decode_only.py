"""The ceiling: every core reads and decodes, and nothing is resized, normalized or sent."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.queues import Queue

import cv2
import numpy as np
import simplejpeg

from benchmarks.job import Batch, Job
from benchmarks.loaders.producers import running


def settings(job: Job) -> dict[str, int]:
    return {"processes": job.cores}


@contextmanager
def batches(job: Job, processes: int) -> Iterator[Iterator[Batch]]:
    queue: Queue = multiprocessing.Queue()
    with running(_decode, [(replace(job, seed=seed), queue) for seed in range(processes)], queue) as arrivals:
        yield (Batch(None, rows) for rows in arrivals)


def _decode(job: Job, queue: Queue) -> None:
    # Room for 89 megapixels. Only the pages that get written take memory.
    buffer = np.empty(1 << 28, np.uint8)
    for rows in job.shuffled_batches():
        for row in rows:
            with open(job.paths[row], "rb", buffering=0) as file:
                data = file.read()
            try:
                simplejpeg.decode_jpeg(data, buffer=buffer)
            except ValueError:
                # Another format, or a JPEG that simplejpeg refuses.
                cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        queue.put(rows)
