"""PNG, by OpenCV."""

import zlib

from feedline.core.errors import BadSample
from feedline.imaging import headers
from feedline.imaging.codecs import by_opencv
from feedline.imaging.raster import CUT_SHORT, Raster, Use, check_size

_DEPTH_AT, _KIND_AT = 24, 25
_GREY, _RGB, _PALETTE, _GREY_AND_ALPHA = 0, 2, 3, 4


def read(data: bytes, use: Use) -> Raster:
    check_size(*headers.png_size(data))
    depth, kind = data[_DEPTH_AT : _KIND_AT + 1].ljust(2)
    has_indexes = kind == _PALETTE and use is Use.MASK
    raster = by_opencv.attempt(_with_grey_palette(data) if has_indexes else data, use)
    if raster is None:
        raise BadSample("is a damaged PNG" if b"IEND" in data else CUT_SHORT)
    if use is Use.PICTURE:
        return raster._replace(is_reduced=False) if depth <= 8 and kind in (_GREY, _RGB) else raster
    samples = raster.samples
    if kind == _GREY and depth < 8:  # OpenCV scales these up to the range 0 to 255.
        return Raster(samples[:, :, :1] // (255 // (2**depth - 1)), False, 2**depth - 1, raster.orientation)
    if kind in (_GREY, _RGB) or has_indexes:  # OpenCV makes an alpha band of a transparent colour.
        return Raster(samples[:, :, : 3 if kind == _RGB else 1], orientation=raster.orientation)
    return raster._replace(samples=samples[:, :, [0, -1]]) if kind == _GREY_AND_ALPHA else raster


def count(data: bytes) -> int:
    at, length = _chunk(data, b"acTL")
    return int.from_bytes(data[at : at + 4]) if length else 1


def orientation(data: bytes) -> int:
    """Looks only before the pixels, so the file's start will do. Raises `BadSample` if that ends too soon."""
    at = len(headers.PNG_START)
    while (name := data[at + 4 : at + 8]) != b"IDAT":
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if end > len(data):
            raise BadSample(CUT_SHORT)
        if name == b"eXIf":
            return headers.exif_orientation(data[at + 8 : end])
        at = end + 4
    return 1


def _chunk(data: bytes, name: bytes) -> tuple[int, int]:
    """Returns where a chunk's content starts, and its length, or zeros if it does not come before the pixels."""
    at = len(headers.PNG_START)
    while (found := data[at + 4 : at + 8]) not in (b"", b"IDAT"):
        length = int.from_bytes(data[at : at + 4])
        if found == name:
            return at + 8, length
        at += length + 12
    return 0, 0


def _with_grey_palette(data: bytes) -> bytes:
    """OpenCV returns a palette's colours and not its indexes, so this makes colour i the grey value i."""
    at, length = _chunk(data, b"PLTE")
    if not 0 < length <= 768:
        return data
    palette = bytes(index // 3 for index in range(length))
    return data[:at] + palette + zlib.crc32(b"PLTE" + palette).to_bytes(4) + data[at + length + 4 :]
