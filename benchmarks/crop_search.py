"""Finds where in an image a resized, perhaps mirrored crop came from, by trying windows on a thumbnail."""

import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import CROP_AREA, CROP_ASPECT

THUMBNAIL_PIXELS = 32 * 24


class Crop(NamedTuple):
    # The mean distance in 8-bit levels, at the thumbnail's resolution.
    error: float
    # As a share of the image.
    area: float
    mirrored: bool


def find_crop(crop: NDArray[np.uint8], image: NDArray[np.uint8]) -> Crop:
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
