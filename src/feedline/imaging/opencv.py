"""OpenCV, imported lazily, since plain JPEGs do not need it and it costs memory and time."""

import functools
import os
from typing import Any

MAX_PIXELS = 2**28
"""The limit of 268 megapixels is above any camera's sensor, and takes 805 MB once decoded."""
_is_our_process = False


def prepare() -> None:
    """Configures OpenCV. Call it only in our own processes, since it would affect the user's calls of OpenCV too.

    OpenCV reads these variables when it is imported, which a user's transform may do before we do.
    """
    global _is_our_process
    _is_our_process = True
    # OpenCV checks this limit after reading the header of any format, and before allocating.
    os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] = str(MAX_PIXELS)
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"


@functools.cache
def opencv() -> Any:
    import cv2

    if _is_our_process:
        cv2.setNumThreads(0)
    return cv2
