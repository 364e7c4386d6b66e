"""Decoding with OpenCV, which is the fastest choice wherever its pixels are right."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.imaging import headers
from feedline.imaging.opencv import MAX_PIXELS, opencv
from feedline.imaging.raster import Raster, Use, check_size, undecodable


def read(data: bytes, use: Use) -> Raster:
    """Reads PFM, Radiance HDR and Sun raster files."""
    is_pfm = data.startswith(b"P")
    raster = attempt(data, Use.VALUES if is_pfm else use)  # OpenCV would clip floats of any scale to 0 to 255.
    if raster is None:
        raise undecodable("PFM" if is_pfm else "HDR" if data.startswith(b"#") else "Sun raster", "OpenCV refuses it")
    return raster


def attempt(data: bytes, use: Use) -> Raster | None:
    """Returns None if OpenCV cannot decode the file. It gives a palette's colours for every use."""
    cv2 = opencv()
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION if use is Use.PICTURE else cv2.IMREAD_UNCHANGED
    try:
        image, kinds, metadata = cv2.imdecodeWithMetadata(np.frombuffer(data, np.uint8), flags=flags)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise BadSample(f"is too large: its header gives over the limit of {MAX_PIXELS:,} pixels") from None
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError from None
        return None
    if image is None:
        return None
    check_size(image.shape[0], image.shape[1])  # In the user's own process, OpenCV keeps its own, higher limit.
    orientation = 1
    for kind, block in zip(kinds, metadata, strict=False):
        if kind == cv2.IMAGE_METADATA_EXIF:
            orientation = headers.exif_orientation(block.tobytes())
    samples = _in_rgb_order(image)
    return Raster(samples, samples.shape[2] in (2, 4), None, orientation, use is Use.PICTURE)


def _in_rgb_order(image: NDArray[Any]) -> NDArray[Any]:
    if image.ndim == 2 or image.shape[2] < 3:
        return image.reshape(*image.shape[:2], -1)
    if image.dtype.char not in "BHf":  # `cvtColor` takes no other types.
        return image[:, :, [2, 1, 0, 3][: image.shape[2]]]
    cv2 = opencv()
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, dst=image))
