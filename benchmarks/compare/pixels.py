"""From a file to normalized pixels, for the peers that leave this to their user, in the fastest form found."""

import math
import random
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from benchmarks.compare.cases import Batch, Job
from benchmarks.workloads import CROP_AREA, CROP_ASPECT, Workload

Pixels = NDArray[np.uint8]

# The loaders keep every core busy by themselves; OpenCV's pool would only compete with them.
cv2.setNumThreads(0)

# The flags named COLOR ask for BGR. These only set the scale, and can be joined with the flag for RGB.
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}
_LOG_ASPECT = (math.log(CROP_ASPECT[0]), math.log(CROP_ASPECT[1]))


def random_window(rows: int, columns: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom. The distribution is torchvision's, without its tensor for each number."""
    for _ in range(10):
        area, aspect = rows * columns * random.uniform(*CROP_AREA), math.exp(random.uniform(*_LOG_ASPECT))
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            top, left = random.randint(0, rows - height), random.randint(0, columns - width)
            break
    else:
        height, width = min(rows, round(columns / CROP_ASPECT[0])), min(columns, round(rows * CROP_ASPECT[1]))
        top, left = (rows - height) // 2, (columns - width) // 2
    return left, top, left + width, top + height


def decode(path: str, keep_side: int | None = None) -> Pixels:
    """With `keep_side`, at the smallest of a JPEG's cheap scales that leaves the longer side at least that."""
    # Faster than cv2.imread, and decoding to RGB saves a conversion.
    with open(path, "rb", buffering=0) as file:
        data = file.read()
    flags = cv2.IMREAD_COLOR_RGB
    if keep_side and simplejpeg.is_jpeg(data):
        side = max(simplejpeg.decode_jpeg_header(data)[:2])
        flags |= next((flag for factor, flag in _REDUCTIONS.items() if side >= factor * keep_side), 0)
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def resize_area(image: Pixels, out: Pixels) -> None:
    cv2.resize(image, (out.shape[1], out.shape[0]), dst=out, interpolation=cv2.INTER_AREA)


def resize_linear(image: Pixels, out: Pixels) -> None:
    """Albumentations' default. It doesn't antialias, so it does less than the other filters when shrinking."""
    cv2.resize(image, (out.shape[1], out.shape[0]), dst=out, interpolation=cv2.INTER_LINEAR)


def resize_filter(name: str) -> Callable[[Pixels, Pixels], None]:
    if name == "torch":
        # Only now, since importing torch takes seconds.
        from benchmarks.compare.pytorch import resize_antialiased

        return resize_antialiased
    return {"area": resize_area, "linear": resize_linear}[name]


@dataclass(frozen=True)
class Reader:
    job: Job
    resize: Callable[[Pixels, Pixels], None] = resize_area
    reduced: bool = False

    def __call__(self, path: str, out: Pixels) -> None:
        workload = self.job.workload
        image = decode(path, workload.max_side if self.reduced else None)
        if workload.crop:
            left, top, right, bottom = random_window(*image.shape[:2])
            image = image[top:bottom, left:right]
        self.resize(image, out)
        if workload.crop and random.getrandbits(1):
            cv2.flip(out, 1, dst=out)

    def batch(self, rows: list[int]) -> Pixels:
        """A whole batch in one call, so that a pool pays its overhead once and has nothing to collate."""
        pixels = np.empty(self.job.batch_shape, np.uint8)
        for row, out in zip(rows, pixels, strict=True):
            self(self.job.paths[row], out)
        return pixels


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
