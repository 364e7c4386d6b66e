"""Compares a loader's batch with plain OpenCV, so that nobody wins by doing less."""

import itertools
import math
from statistics import fmean
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks.compare.cases import LOADERS, OTHER_FILTER, Batch, Job
from benchmarks.workloads import CROP_AREA, CROP_ASPECT

THUMBNAIL_PIXELS = 32 * 24
# Searching is slow. Of this many honest crops, all face one way once in 500,000 batches.
SEARCHED_CROPS = 20
# RandomResizedCrop keeps 0.43 of a photo on average, and the mean of those searched varies by 0.05.
MEAN_CROP_AREA = (0.2, 0.7)


class WrongOutput(Exception):
    """A loader's batch is not what the workload asks for."""


def check(batch: Batch, job: Job) -> dict[str, Any]:
    """The batch's layout, and its mean distance from the reference in 8-bit levels."""
    image, rows, workload, loader = batch.image, np.ravel(batch.index), job.workload, LOADERS[job.loader]
    if image is None or image.dtype != np.float32:
        raise WrongOutput(f"expected float32 images, got {None if image is None else image.dtype}")
    layouts = (workload.layout,) if job.loader.startswith(("feedline", "baseline")) else ("HWC", "CHW")
    shapes = {"HWC": job.batch_shape, "CHW": (workload.batch_size, 3, *workload.size)}
    layout = next((name for name in layouts if image.shape == shapes[name]), None)
    if layout is None:
        raise WrongOutput(f"expected the shape of a batch in {' or '.join(layouts)}, got {image.shape}")
    if len(rows) != workload.batch_size or np.all(np.diff(rows) == 1):
        raise WrongOutput(f"expected {workload.batch_size} shuffled rows, got {rows.tolist()}")

    if layout == "CHW":
        image = image.transpose(0, 2, 3, 1)
    levels = (image * np.array(workload.std) + np.array(workload.mean)) * 255
    if not np.all(np.abs(levels - 127.5) < 128):  # Written so that NaN fails too.
        raise WrongOutput("expected values that are 0 to 255 before normalization")
    distance = _distance_from_crops if workload.crop else _distance_from_whole_images
    error = distance(levels, [job.paths[row] for row in rows])
    # Shrinking in two steps is another filter, and a crop is found only roughly.
    tolerance = OTHER_FILTER if workload.crop or workload.max_side else loader.tolerance
    if error > tolerance:
        raise WrongOutput(f"pixels are {error:.2f} levels from OpenCV's on average; {tolerance} is allowed")
    return {"layout": layout, "error_levels": error}


def check_rows(rows: NDArray[np.int64], job: Job) -> None:
    """Checks the rows of all the job's epochs, in the order of their arrival."""
    epochs = np.sort(rows.reshape(job.epochs, -1))
    if epochs.shape[1] != len(job.paths) or np.any(epochs != np.arange(len(job.paths))):
        raise WrongOutput("expected every row once in each epoch")


def _distance_from_whole_images(levels: NDArray[np.float64], paths: list[str]) -> float:
    height, width = levels.shape[1:3]
    expected = np.stack([cv2.resize(_read(path), (width, height), interpolation=cv2.INTER_AREA) for path in paths])
    return float(np.abs(levels - expected).mean())


def _distance_from_crops(levels: NDArray[np.float64], paths: list[str]) -> float:
    """Each loader draws its own windows. So find them in the files, and see that they look drawn as asked."""
    pairs = zip(levels[:SEARCHED_CROPS], paths, strict=False)
    crops = [find_crop(each.round().astype(np.uint8), _read(path)) for each, path in pairs]
    if len({crop.mirrored for crop in crops}) == 1:
        raise WrongOutput("expected some crops to be mirrored and some not")
    if not MEAN_CROP_AREA[0] < (area := fmean(crop.area for crop in crops)) < MEAN_CROP_AREA[1]:
        raise WrongOutput(f"expected crops of about 43% of the image on average, got {area:.0%}")
    return fmean(crop.error for crop in crops)


def _read(path: str) -> NDArray[np.uint8]:
    return cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)


class Crop(NamedTuple):
    # The mean distance in 8-bit levels, at the thumbnail's resolution.
    error: float
    # As a share of the image.
    area: float
    mirrored: bool


def find_crop(crop: NDArray[np.uint8], image: NDArray[np.uint8]) -> Crop:
    """Finds where in an image a resized, perhaps mirrored crop came from, by trying windows on a thumbnail."""
    scale = math.sqrt(THUMBNAIL_PIXELS / (image.shape[0] * image.shape[1]))
    thumbnail = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    # Blurred, so that a window that is half a pixel off still matches.
    thumbnail = cv2.GaussianBlur(thumbnail, (3, 3), 0)
    crop = cv2.resize(crop, (56, 56), interpolation=cv2.INTER_AREA)
    rows, columns = thumbnail.shape[:2]

    found = []
    for height, width in itertools.product(range(1, rows + 1), range(1, columns + 1)):
        area = height * width / (rows * columns)
        if area < 0.9 * CROP_AREA[0] or not 0.95 * CROP_ASPECT[0] < width / height < 1.05 * CROP_ASPECT[1]:
            continue
        small = cv2.GaussianBlur(cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA), (3, 3), 0)
        for mirrored, template in ((False, small), (True, cv2.flip(small, 1))):
            left, top = cv2.minMaxLoc(cv2.matchTemplate(thumbnail, template, cv2.TM_SQDIFF))[2]
            window = thumbnail[top : top + height, left : left + width]
            found.append(Crop(cv2.norm(window, template, cv2.NORM_L1) / template.size, area, mirrored))
    return min(found)
