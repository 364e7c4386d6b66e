"""Checking that `scan` supports a JPEG's header, and finding the offsets of its tables."""

import numpy as np
from numpy.typing import NDArray

from feedline.imaging.headers import JpegHeader

_FRAME, _HUFFMAN, _SCAN, _QUANTIZATION, _RESTARTS = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_JFIF, _ADOBE, _COMMENT = 0xE0, 0xEE, 0xFE
_SAMPLINGS = {b"\x11": (1, 1), b"\x11\x11\x11": (1, 1), b"\x21\x11\x11": (2, 1), b"\x22\x11\x11": (2, 2)}
_MAX_SIDE = 65_500  # libjpeg refuses larger images.


def layout(data: bytes, header: JpegHeader) -> NDArray[np.int64] | None:
    """The `layout` argument of `decode_scan`, or None if the kernel does not support this header."""
    if max(header.height, header.width) > _MAX_SIDE:
        return None
    try:
        return _layout(data, header)
    except (IndexError, KeyError):
        return None


def huffman_tables(data: bytes, header: JpegHeader) -> bytes:
    """A key that is equal for two files that give their components the same Huffman tables."""
    return b"".join([data[at - 4 : end] for marker, at, end in header.segments if marker in (_HUFFMAN, _SCAN)])


def _layout(data: bytes, header: JpegHeader) -> NDArray[np.int64] | None:
    quantization: dict[int, int] = {}
    huffman: dict[int, int] = {}
    frame = scan = b""
    restart_interval, previous_end = 0, 2
    for marker, at, end in header.segments:
        if at != previous_end + 4 or not at <= end <= len(data):
            return None
        previous_end = end
        if marker == _QUANTIZATION:
            while at < end and data[at] < 4:
                quantization[data[at]], at = at + 1, at + 65
        elif marker == _HUFFMAN:
            while at < end and data[at] & 0xEC == 0 and (symbols := sum(data[at + 1 : at + 17])) <= 256:
                huffman[data[at]], at = at + 1, at + 17 + symbols
        elif marker == _RESTARTS:
            restart_interval, at = data[at] << 8 | data[at + 1], at + 2
        elif marker == _FRAME and not frame:
            frame, at = data[at:end], end
        elif marker == _SCAN:
            scan, at = data[at:end], end
        elif _is_harmless(marker, data, at):
            at = end
        else:
            return None
        if at != end:
            return None

    count, names = header.components, frame[6::3]
    if not (
        frame[0] == 8
        and len(frame) == 6 + 3 * count
        and names in (b"\1\2\3"[:count], b"\0\1\2"[:count])  # Others can mean that the colours are not YCbCr.
        and (len(scan), scan[0], scan[1:-3:2], scan[-3:]) == (4 + 2 * count, count, names, b"\0\x3f\0")
    ):
        return None
    numbers = [header.height, header.width, count, *_SAMPLINGS[frame[7::3]], restart_interval or -1, previous_end]
    for table, tables in zip(frame[8::3], scan[2:-3:2], strict=True):
        if tables & 0xCC:
            return None
        numbers += quantization[table], huffman[tables >> 4], huffman[0x10 | tables & 15]
    return np.array(numbers, np.int64)


def _is_harmless(marker: int, data: bytes, at: int) -> bool:
    """Whether this segment changes no pixel and causes no warning from libjpeg."""
    if marker == _JFIF and data.startswith(b"JFIF\0", at):
        return data[at + 5] == 1
    if marker == _ADOBE and data.startswith(b"Adobe", at):
        return data[at + 11] == 1
    return marker >> 4 == 0xE or marker == _COMMENT
