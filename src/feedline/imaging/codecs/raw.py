"""One image of an array, after a header that gives its type, its size and its order of axes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.imaging.raster import CUT_SHORT, Raster, Use, check_size

_HEADER = re.compile(
    rb"FEEDLINE-RAW (\|[bui]1|[<>][uif][248]) ([1-9]\d{0,9}) ([1-9]\d{0,9}) ([1-9]\d{0,9}) (HWC|CHW)\n"
)


def read(data: bytes, use: Use) -> Raster:
    header = _header(data)
    kind, (height, width, bands) = np.dtype(header[1].decode()), map(int, header.group(2, 3, 4))
    check_size(height, width, bands)
    if len(data) - header.end() != height * width * bands * kind.itemsize:
        raise BadSample(CUT_SHORT)
    flat = np.frombuffer(data, kind, offset=header.end())
    is_planar = header[5] == b"CHW"
    samples = np.moveaxis(flat.reshape(bands, height, width), 0, 2) if is_planar else flat.reshape(height, width, bands)
    if kind.kind == "b":
        return Raster(samples.astype(np.uint8, order="C"), white=1)
    return Raster(samples.astype(kind.newbyteorder("="), order="C"))  # The copy is aligned too.


def size_of(data: bytes) -> tuple[int, int]:
    header = _header(data)
    return int(header[2]), int(header[3])


def _header(data: bytes) -> re.Match[bytes]:
    if not (header := _HEADER.match(data)):
        raise BadSample("has a damaged header")
    return header


def header_of(kind: np.dtype[Any], size: Sequence[int], is_planar: bool = False) -> bytes:
    """`size` has the height, the width and the number of bands."""
    height, width, bands = size
    return f"FEEDLINE-RAW {kind.str} {height} {width} {bands} {'CHW' if is_planar else 'HWC'}\n".encode()


def file_of(samples: NDArray[Any]) -> bytes:
    """Returns the file for an array of height × width × bands."""
    return header_of(samples.dtype, samples.shape) + samples.tobytes()
