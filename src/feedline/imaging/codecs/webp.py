"""WebP, by OpenCV."""

from feedline.core.errors import BadSample
from feedline.imaging import headers
from feedline.imaging.codecs import by_opencv
from feedline.imaging.raster import CUT_SHORT, Raster, Use, undecodable


def read(data: bytes, use: Use) -> Raster:
    if raster := by_opencv.attempt(data, use):
        return raster._replace(orientation=headers.exif_orientation(exif)) if (exif := exif_of(data)) else raster
    if len(data) < 8 + int.from_bytes(data[4:8], "little"):
        raise BadSample(CUT_SHORT)
    raise undecodable("WebP", "libwebp refuses it")


def exif_of(data: bytes) -> bytes:
    """Returns the EXIF chunk, which OpenCV 4.12 does not report."""
    at = 12
    while name := data[at : at + 4]:
        length = int.from_bytes(data[at + 4 : at + 8], "little")
        if name == b"EXIF":
            return data[at + 8 : at + 8 + length]
        at += 8 + length + length % 2
    return b""


def count(data: bytes) -> int:
    from feedline.imaging.codecs import by_pillow

    return by_pillow.frames(data, "WebP")
