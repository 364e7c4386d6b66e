"""What a JPEG or PNG says about itself, read without decoding anything."""

import struct
from typing import NamedTuple

from feedline.core.errors import BadSample

JPEG_START = b"\xff\xd8"
PNG_START = b"\x89PNG\r\n\x1a\n"
_FRAME_MARKERS = frozenset([*range(0xC0, 0xD0), 0xF7]) - {0xC4, 0xC8, 0xCC}
_BARE_MARKERS = frozenset({0x00, 0x01, *range(0xD0, 0xDA)})
_APP1, _START_OF_SCAN, _ORIENTATION_TAG = 0xE1, 0xDA, 0x0112
_LOSSLESS, _JPEG_LS = 0xC3, 0xF7
_UNSUPPORTED = {_JPEG_LS: "JPEG-LS", 0xCB: "lossless JPEG with arithmetic coding"}
_UNSUPPORTED |= dict.fromkeys([0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF], "hierarchical JPEG")


class JpegHeader(NamedTuple):
    height: int
    width: int
    components: int
    progressive: bool
    orientation: int
    segments: list[tuple[int, int, int]]
    """Each segment's marker, and its content's start and end. The last segment is the first scan's header."""
    is_lossless: bool = False

    def size_at(self, divisor: int) -> tuple[int, int]:
        return -(-self.height // divisor), -(-self.width // divisor)

    @property
    def length(self) -> int:
        return self.segments[-1][2]


def jpeg_header(data: bytes) -> JpegHeader:
    frame, orientation, at, segments = None, None, 2, []
    try:
        while True:
            if data[at] != 0xFF:  # Decoders pass over junk between segments.
                at = data.index(0xFF, at)
            marker = data[at + 1]
            if marker == 0xFF or marker in _BARE_MARKERS:
                at += 1
                continue
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            segments.append((marker, at + 4, end))
            if marker == _START_OF_SCAN:
                break
            if marker in _FRAME_MARKERS and frame is None:
                frame = (*struct.unpack_from(">HHB", data, at + 5), marker & 3 == 2)
                process, bits = marker, data[at + 4]
            elif marker == _APP1 and orientation is None and data.startswith(b"Exif\0", at + 4):
                orientation = exif_orientation(data[at + 10 : end])
            at = end
    except (IndexError, ValueError, struct.error):
        raise BadSample("is cut short or damaged: it ends within its JPEG header") from None
    if frame is None or not (frame[0] and frame[1]):
        raise BadSample("is damaged: its JPEG header gives no size")
    if process in _UNSUPPORTED or bits != 8:
        kind = _UNSUPPORTED.get(process, f"a {bits}-bit JPEG")
        raise BadSample(f"is {kind}, which is not supported. Convert it to PNG or TIFF")
    return JpegHeader(frame[0], frame[1], frame[2], frame[3], orientation or 1, segments, process == _LOSSLESS)


def has_every_scan(data: bytes, header: JpegHeader) -> bool:
    """Whether the scans give every coefficient its full precision. A file that ends sooner is still a valid JPEG."""
    missing, at = 64 * header.components, header.segments[-1][1] - 4
    while 0 <= at < len(data) - 4:
        count = data[at + 4]
        first, last, bits = data[at + 5 + 2 * count : at + 8 + 2 * count].ljust(3, b"\1")
        missing -= count * (64 if not header.progressive else 0 if bits & 15 else last - first + 1)
        if missing <= 0:
            return True
        at = data.find(b"\xff\xda", at + 2)
    return False


def exif_orientation(exif: bytes) -> int:
    """The EXIF orientation; 1 for any that is absent, out of range or unreadable."""
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, value = struct.unpack_from(order + "H6xH", tiff, entry)
            if tag == _ORIENTATION_TAG:
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def png_size(data: bytes) -> tuple[int, int]:
    """A PNG's height and width, or zeros if its IHDR chunk is not where it belongs."""
    if data[12:16] != b"IHDR" or len(data) < 24:
        return 0, 0
    width, height = struct.unpack_from(">II", data, 16)
    return height, width
