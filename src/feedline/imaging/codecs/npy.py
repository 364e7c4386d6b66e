"""A `.npy` file that holds one image, as is common for depth maps and masks. Nothing is unpickled."""

import io
import math
import tokenize
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from feedline.core.errors import BadSample
from feedline.imaging.raster import CUT_SHORT, Raster, Use, check_size, undecodable

_MOST_LIKELY_BANDS = 16


def header_of(file: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Returns the shape, whether the order is Fortran's, and the type."""
    try:
        is_old = npy_format.read_magic(file) == (1, 0)
        header = npy_format.read_array_header_1_0(file) if is_old else npy_format.read_array_header_2_0(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise undecodable("a .npy file", error) from None
    return header


def read(data: bytes, use: Use) -> Raster:
    shape, is_fortran, dtype = header_of(file := io.BytesIO(data))
    if dtype.kind not in "buif" or len(shape) not in (2, 3) or min(shape) < 1:
        raise BadSample(
            f"holds {dtype.name} of shape {shape}. An image must be numbers of shape (height, width) or "
            "(height, width, bands)"
        )
    if len(shape) == 3 and shape[0] <= _MOST_LIKELY_BANDS < min(shape[1:]):
        raise BadSample(
            f"has the shape {shape}, which looks like (bands, height, width). Save it as (height, width, bands)"
        )
    check_size(*shape)
    if len(data) < file.tell() + math.prod(shape) * dtype.itemsize:
        raise BadSample(CUT_SHORT)
    flat = np.frombuffer(data, dtype, math.prod(shape), file.tell())
    samples = np.atleast_3d(flat.reshape(shape, order="F" if is_fortran else "C"))
    return Raster(samples.astype(np.uint8), white=1) if dtype.kind == "b" else Raster(samples)
