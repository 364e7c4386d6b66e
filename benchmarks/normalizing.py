"""From uint8 to float32 for the peers, in the fastest form found with OpenCV and NumPy."""

from collections.abc import Generator, Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks.job import Batch, Job
from benchmarks.workloads import Workload

# The loaders keep every core busy by themselves; OpenCV's pool would only compete with them.
cv2.setNumThreads(0)


class Normalizer:
    """Turns uint8 HWC batches into float32, in reused buffers: fresh memory faults on every page."""

    def __init__(self, job: Job) -> None:
        self._scale, self._offset = coefficients(job.workload)
        self._uniform = np.ptp(self._scale) == 0 and np.ptp(self._offset) == 0
        self._free: list[NDArray[np.float32]] = []

    def recycle(self, batches: Iterable[Batch]) -> Generator[Batch, None, None]:
        """Passes batches on, and takes back the buffer of each when the consumer asks for the next."""
        for batch in batches:
            yield batch
            self._free.append(batch.image)

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        try:
            out = self._free.pop()
        except IndexError:
            out = np.empty(pixels.shape, np.float32)
        if self._uniform:
            # OpenCV's one vectorized route from uint8 to scaled floats: twice as fast as cv2.LUT or NumPy.
            flat, flat_out = pixels.reshape(len(out), -1), out.reshape(len(out), -1)
            scale, offset = float(self._scale.flat[0]), float(self._offset.flat[0])
            cv2.addWeighted(flat, scale, flat, 0, offset, dst=flat_out, dtype=cv2.CV_32F)
        else:
            # Image by image, so that the second pass finds its input in the processor's cache.
            for source, target in zip(pixels, out, strict=True):
                np.multiply(source, self._scale, out=target)
                target += self._offset
        return out


def coefficients(workload: Workload) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The scale and offset at full image size: broadcast over three channels, NumPy doesn't vectorize."""
    mean, std = np.array(workload.mean), np.array(workload.std)
    repeats = (*workload.size, 1)
    scale, offset = np.array([1 / (255 * std), -mean / std], np.float32)
    return np.tile(scale, repeats), np.tile(offset, repeats)
