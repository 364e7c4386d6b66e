"""From a file to uint8 pixels of the final size, for the peers that leave this to their user."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from benchmarks.job import Job
from benchmarks.windows import random_window

Pixels = NDArray[np.uint8]

# The loaders keep every core busy by themselves; OpenCV's pool would only compete with them.
cv2.setNumThreads(0)

# The flags named COLOR ask for BGR. These only set the scale, and can be joined with the flag for RGB.
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}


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
