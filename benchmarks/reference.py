"""Compares a loader's batch with plain OpenCV, so that nobody wins by doing less."""

import cv2
import numpy as np

from benchmarks.job import BATCH_SIZE, Batch, Job


class WrongOutput(Exception):
    """A loader's batch is not what the workload asks for."""


def check(batch: Batch, job: Job, layouts: tuple[str, ...], tolerance: float) -> tuple[str, float]:
    """The batch's layout, and its mean distance from the reference in 8-bit levels."""
    image, rows, workload = batch.image, np.ravel(batch.index), job.workload
    if image is None or image.dtype != np.float32:
        raise WrongOutput(f"expected float32 images, got {None if image is None else image.dtype}")
    shapes = {"HWC": job.batch_shape, "CHW": (BATCH_SIZE, 3, *workload.size)}
    layout = next((name for name in layouts if image.shape == shapes[name]), None)
    if layout is None:
        raise WrongOutput(f"expected the shape of a batch in {' or '.join(layouts)}, got {image.shape}")
    if len(rows) != BATCH_SIZE or np.all(np.diff(rows) == 1):
        raise WrongOutput(f"expected {BATCH_SIZE} shuffled rows, got {rows.tolist()}")

    if layout == "CHW":
        image = image.transpose(0, 2, 3, 1)
    levels = (image * np.array(workload.std) + np.array(workload.mean)) * 255
    expected = np.stack([_pixels(job.paths[row], workload.size) for row in rows])
    error = float(np.abs(levels - expected).mean())
    if not error <= tolerance:  # Written so that NaN fails too.
        raise WrongOutput(f"pixels are {error:.2f} levels from OpenCV's on average; {tolerance} is allowed")
    return layout, error


def _pixels(path: str, size: tuple[int, int]) -> np.ndarray:
    rgb = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)
    return cv2.resize(rgb, size[::-1], interpolation=cv2.INTER_AREA)
