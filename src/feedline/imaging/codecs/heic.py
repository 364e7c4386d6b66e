"""HEIC and other HEIF files, by pillow-heif. The library always turns them upright."""

import io
from typing import Any

import numpy as np

from feedline.core.errors import missing
from feedline.imaging.raster import Raster, Use, check_size, undecodable

_ERRORS = ValueError, EOFError, SyntaxError, RuntimeError, OSError


def read(data: bytes, use: Use) -> Raster:
    try:
        file = _opened(data, convert_hdr_to_8bit=use is Use.PICTURE, hdr_to_16bit=False)
        check_size(*file.size[::-1])
        samples = np.array(file)  # A copy, since the pixels are freed with the file.
    except ImportError:  # The error for a missing package is a `ValueError` too.
        raise
    except _ERRORS as error:
        raise undecodable("HEIC", error) from None
    samples = samples.reshape(*samples.shape[:2], -1)[:, : file.size[0]]
    return Raster(
        samples, samples.shape[2] in (2, 4), 2 ** file.info["bit_depth"] - 1 if samples.itemsize > 1 else None
    )


def size_of(data: bytes) -> tuple[int, int]:
    try:
        width, height = _opened(data).size
    except ImportError:
        raise
    except _ERRORS as error:
        raise undecodable("HEIC", error) from None
    return height, width


def count(data: bytes) -> int:
    return len(_opened(data))


def _opened(data: bytes, **options: bool) -> Any:
    try:
        import pillow_heif
    except ImportError as error:
        raise missing("Reading HEIC", "pillow-heif", error) from None
    return pillow_heif.open_heif(io.BytesIO(data), **options)
