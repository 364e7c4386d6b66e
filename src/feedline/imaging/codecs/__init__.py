"""Every format but JPEG. Each has a module here, which chooses the library that reads the file correctly.

A module has `read(data, use)`. If its format can hold several images, it also has `count(data)`.
"""

import functools
import importlib
from typing import Any

from feedline.imaging.codecs import signatures
from feedline.imaging.raster import Raster, Use


def read(data: bytes, use: Use) -> Raster:
    """Detects the format from the content, and decodes the file's first image. Raises `BadSample`."""
    raster: Raster = _module(signatures.codec_for(data)).read(data, use)
    return raster


def count(data: bytes) -> int:
    """Returns the number of pages or frames in a file that `read` has accepted."""
    module = _module(signatures.codec_for(data))
    return int(module.count(data)) if hasattr(module, "count") else 1


@functools.cache
def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")
