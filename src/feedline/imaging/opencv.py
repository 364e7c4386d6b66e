"""OpenCV, imported on first need: plain JPEGs do without its memory and time."""

import functools
import os
from typing import Any

MAX_PIXELS = 2**28
"""268 megapixels: above any camera's sensor, and 805 MB once decoded."""
_is_our_process = False


def prepare() -> None:
    """For our own processes only, since these settings would change the user's own calls of OpenCV too.

    OpenCV reads them when it is loaded, which a user's transform may do before we do.
    """
    global _is_our_process
    _is_our_process = True
    # It checks this after reading the header of any format, and before allocating.
    os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] = str(MAX_PIXELS)
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"


@functools.cache
def opencv() -> Any:
    import cv2

    if _is_our_process:
        cv2.setNumThreads(0)
    return cv2
