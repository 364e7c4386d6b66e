"""libjpeg-turbo as a strict decoder: one that fails at its first warning.

simplejpeg provides that, but has no wheels for the newest Pythons. OpenCV's fit every Python and give the same pixels,
more slowly. It prints libjpeg's warnings instead of reporting them, so they are read from standard error.
"""

import contextlib
import importlib
import importlib.util
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.imaging.headers import JpegHeader
from feedline.imaging.opencv import opencv
from feedline.system import printed

Image = NDArray[np.uint8]
_simplejpeg: Any = importlib.util.find_spec("simplejpeg") and importlib.import_module("simplejpeg")
_END = b"\xff\xd9"
# Other threads may print meanwhile, so only libjpeg's own warnings count.
_WARNING = re.compile(
    r"(Corrupt JPEG data|Premature end of JPEG|Invalid SOS|Inconsistent progression|unknown JFIF|Unknown Adobe).*"
)


def strictly(data: bytes, header: JpegHeader, divisor: int, buffer: Image) -> Image:
    """Decodes to unrotated RGB at 1/`divisor` of the size, perhaps in `buffer`. Raises `ValueError` at a warning.

    For a CMYK file, the call only validates the data: do not use the pixels.
    """
    if not _simplejpeg:
        return _strictly_by_opencv(data, header, divisor)
    height, width = header.size_at(divisor) if divisor > 1 else (0, 0)
    colorspace = "RGB" if header.components < 4 else "CMYK"
    image: Image = _simplejpeg.decode_jpeg(
        data, colorspace=colorspace, min_height=height, min_width=width, buffer=buffer, strict=True
    )
    return image


def capturing_warnings() -> contextlib.AbstractContextManager[object]:
    """Wrap all other JPEG decoding by OpenCV in this, or `strictly` in another thread would capture its warnings."""
    return contextlib.nullcontext() if _simplejpeg else printed.capturing()


def _strictly_by_opencv(data: bytes, header: JpegHeader, divisor: int) -> Image:
    if data.find(_END, header.length) < 0:  # OpenCV would wait for more data, and not warn.
        raise ValueError("Premature end of JPEG file")
    cv2 = opencv()
    scale = cv2.IMREAD_COLOR if divisor == 1 else getattr(cv2, f"IMREAD_REDUCED_COLOR_{divisor}")
    with printed.capturing() as lines:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), scale | cv2.IMREAD_IGNORE_ORIENTATION)
    warnings = [found[0] for line in lines if (found := _WARNING.search(line))]
    if warnings or image is None:
        raise ValueError(warnings[0] if warnings else "libjpeg cannot decode it")
    rgb: Image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)
    return rgb
