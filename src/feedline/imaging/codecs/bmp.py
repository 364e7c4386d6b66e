"""BMP, by OpenCV, but for the bit fields that it ignores or does not scale."""

import struct

from feedline.imaging.codecs import by_opencv
from feedline.imaging.raster import Raster, Use

_FILE_HEADER, _OS2_HEADER, _HEADER_WITH_FIELDS = 14, 12, 56
_BIT_FIELDS = 3
_BGR_FIELDS = struct.pack("<3I", 0xFF0000, 0xFF00, 0xFF)


def read(data: bytes, use: Use) -> Raster:
    start, header, old_bits, bits, compression = struct.unpack_from("<10xII6xH2xHI", data[:34].ljust(34, b"\0"))
    bits = old_bits if header == _OS2_HEADER else bits
    if has_indexes := use is Use.MASK and bits <= 8:
        relabelled = _with_grey_palette(data, _FILE_HEADER + header, start, 3 if header == _OS2_HEADER else 4)
    ignores_fields = compression == _BIT_FIELDS and header < _HEADER_WITH_FIELDS and data[54:66] != _BGR_FIELDS
    if bits != 16 and not ignores_fields:
        # OpenCV makes all OS/2 files grey, unless it is asked for a picture.
        as_use = Use.PICTURE if header == _OS2_HEADER else use
        if raster := by_opencv.attempt(relabelled if has_indexes else data, as_use):
            return Raster(raster.samples[:, :, :1]) if has_indexes else raster._replace(is_reduced=bits == 32)
    from feedline.imaging.codecs import by_pillow

    return by_pillow.decoded(data, use, "Bmp")


def _with_grey_palette(data: bytes, start: int, stop: int, entry_bytes: int) -> bytes:
    """OpenCV returns a palette's colours and not its indexes, so this makes colour i the grey value i."""
    length = min(len(data[start:stop]), 256 * entry_bytes)
    return data[:start] + bytes(index // entry_bytes for index in range(length)) + data[start + length :]
