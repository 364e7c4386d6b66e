"""JPEG 2000, by OpenCV. Pillow reads what that refuses, and YCbCr, which OpenCV converts with the wrong matrix."""

import numpy as np

from feedline.core.errors import BadSample
from feedline.imaging.codecs import by_opencv, by_pillow
from feedline.imaging.raster import CUT_SHORT, Raster, Use, undecodable

_YCBCR = b"colr\x01\0\0\0\0\0\x12"
_CODESTREAM, _TILE, _END = b"\xff\x4f\xff\x51", b"\xff\x90", b"\xff\xd9"
_DEPTH_AT, _SIGNED = 42, 0x80


def read(data: bytes, use: Use) -> Raster:
    start = data.find(_CODESTREAM)
    if not 0 <= start < len(data) - _DEPTH_AT:
        raise BadSample(CUT_SHORT)
    bits, is_signed = data[start + _DEPTH_AT] % _SIGNED + 1, data[start + _DEPTH_AT] >= _SIGNED
    if data.find(_YCBCR, 0, start) < 0 and (raster := by_opencv.attempt(data, use)):
        return raster if use is Use.PICTURE else raster._replace(white=2**bits - 1)
    if data.rfind(_END) <= data.rfind(_TILE):
        raise BadSample(CUT_SHORT)
    raster = by_pillow.decoded(data, use, "Jpeg2K")
    if use is Use.PICTURE:
        return raster
    # Pillow shifts the values to fill its type, and moves signed ones up by half of their range.
    spare = 8 * raster.samples.itemsize - bits
    if spare < 0:
        raise undecodable("JPEG 2000", f"its bands would lose some of their {bits} bits")
    samples = raster.samples >> spare
    return raster._replace(samples=samples.astype(np.int32) - 2 ** (bits - 1) if is_signed else samples)
