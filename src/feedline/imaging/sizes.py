"""An image's size and orientation, from the start of its file."""

import io
import struct

from feedline.core.errors import BadSample
from feedline.imaging import codecs, headers
from feedline.imaging.codecs import netpbm, png, raw, signatures, tiff_tags, webp
from feedline.imaging.raster import CUT_SHORT, Use

Stored = tuple[int, int, int]
"""The height and width as stored, and the EXIF orientation."""
_OS2_HEADER, _HAS_EXIF = 12, 0x08


def stored_size(data: bytes, is_whole: bool) -> Stored:
    """`data` is a file or its start. Raises `BadSample` if that does not tell, in which case more of the file may."""
    if data.startswith(headers.JPEG_START):
        header = headers.jpeg_header(data)
        return header.height, header.width, header.orientation
    try:
        size = _of_codec(signatures.codec_for(data), data, is_whole)
    except ImportError:  # The error for a missing package is a `ValueError` too.
        raise
    except (struct.error, ValueError, SyntaxError):
        raise BadSample(CUT_SHORT) from None
    if not all(0 < side < 2**31 for side in size):
        raise BadSample("is damaged: its header gives no size")
    return size


def _of_codec(codec: str, data: bytes, is_whole: bool) -> Stored:
    match codec:
        case "png":
            return *headers.png_size(data), png.orientation(data)
        case "webp":
            return _of_webp(data, is_whole)
        case "gif":
            width, height = struct.unpack_from("<HH", data, 6)
        case "bmp":
            width, height = struct.unpack_from("<HH" if data[14:15] == bytes([_OS2_HEADER]) else "<ii", data, 18)
        case "netpbm":
            width, height, *_ = netpbm.header_of(data)
        case "raw":
            height, width = raw.size_of(data)
        case "npy":
            height, width = _of_npy(data)
        case "tiff":
            tags = tiff_tags.Tags(data).first
            orientation = tags.get(tiff_tags.ORIENTATION, 1)
            return (
                tags.get(tiff_tags.HEIGHT, 0),
                tags.get(tiff_tags.WIDTH, 0),
                orientation if 1 < orientation <= 8 else 1,
            )
        case _ if is_whole:
            return _by_a_library(codec, data)
        case _:
            raise BadSample(CUT_SHORT)
    return abs(height), width, 1  # A BMP whose rows run from the top has a negative height.


def _of_webp(data: bytes, is_whole: bool) -> Stored:
    if data[12:16] == b"VP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return height & 0x3FFF, width & 0x3FFF, 1
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return 1 + (bits >> 14 & 0x3FFF), 1 + (bits & 0x3FFF), 1
    name, flags, *sides = struct.unpack_from("<4s4xB3x3s3s", data, 12)
    if name != b"VP8X" or (flags & _HAS_EXIF and not is_whole):  # That chunk follows the pixels.
        raise BadSample(CUT_SHORT)
    width, height = (1 + int.from_bytes(side, "little") for side in sides)
    return height, width, headers.exif_orientation(webp.exif_of(data))


def _of_npy(data: bytes) -> tuple[int, ...]:
    from feedline.imaging.codecs import npy

    return npy.header_of(io.BytesIO(data))[0][:2]


def _by_a_library(codec: str, data: bytes) -> Stored:
    """Decodes only the formats that Pillow cannot open."""
    plugin = {"avif": "Avif", "jpeg2000": "Jpeg2K"}.get(codec)
    if codec == "by_pillow":
        plugin = signatures.first_match(signatures.BY_PILLOW, data)
    if plugin:
        from feedline.imaging.codecs import by_pillow

        with by_pillow.opened(data, plugin) as image:
            return image.height, image.width, headers.exif_orientation(image.info.get("exif", b"") * (codec == "avif"))
    if codec == "heic":
        from feedline.imaging.codecs import heic

        return *heic.size_of(data), 1
    height, width, _ = codecs.read(data, Use.VALUES).samples.shape
    return height, width, 1
