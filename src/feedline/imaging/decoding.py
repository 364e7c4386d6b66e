"""Decoding a file's bytes to the upright RGB pixels that OpenCV gives, but never with grey rows for missing data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.core.ops import Window
from feedline.imaging import headers
from feedline.imaging.jpeg import libjpeg, zero_runs
from feedline.imaging.jpeg.decoder import BaselineDecoder, is_faster_for
from feedline.imaging.jpeg.scan import SPARE_OUTPUT_BYTES
from feedline.imaging.opencv import MAX_PIXELS, opencv

Image = NDArray[np.uint8]
Needed = Callable[[int, int], Window]
"""Given an image's height and width, returns the window of it that will be used."""
_MAX_REUSED_BYTES = 64 << 20
_END = b"\xff\xd9"
# Filler with all eight restart markers, so that there is data on both sides of whichever one the decoder expects.
_PADDING = b"".join(bytes([*range(1, 255), 0xFF, marker]) for marker in range(0xD0, 0xD8)) + bytes(range(1, 255))
_CUT_SHORT = "is cut short"
_ZEROED = "is cut short or damaged: zeros have replaced a part of its data"


class Decoder:
    """Decodes images for one thread. It reuses its buffer, so a result is valid only until the next call."""

    def __init__(self) -> None:
        self._buffer = np.empty(0, np.uint8)
        self._baseline = BaselineDecoder()
        self._last: tuple[bytes, headers.JpegHeader] | None = None
        self.applies_exif = True
        """Set it to False for pixels as they are stored."""
        self.warning: str | None = None
        """A warning about the last file, if it was decoded despite a flaw."""
        self.full_size = 0, 0
        """The last image's upright height and width, had it not been reduced."""
        self.components = 0
        """How many colour components the last JPEG has."""

    def decode(self, data: bytes, reducible_to: int | None = None, needed: Needed | None = None) -> Image:
        """Detects the format from the content, and decodes it. Raises `BadSample`.

        A JPEG is decoded at a half, a quarter or an eighth if its longest side stays `reducible_to` or more.
        What is not `needed` may be left unwritten.
        """
        self.warning = None
        if data.startswith(headers.JPEG_START):
            return self._jpeg(data, reducible_to, needed)
        return self._other(data)

    def _other(self, data: bytes, flags: int | None = None) -> Image:
        if not data:
            raise BadSample("is empty")
        is_png = data.startswith(headers.PNG_START)
        if is_png:
            _check_size(*headers.png_size(data))
        image = _by_opencv(data, flags, self.applies_exif)
        if image is not None:
            self.full_size = image.shape[0], image.shape[1]
            _check_size(*self.full_size)  # In the user's own process, OpenCV keeps its own, higher limit.
            return image
        if is_png:
            raise BadSample("is a damaged PNG" if b"IEND" in data else _CUT_SHORT)
        if data.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"<"):
            raise BadSample("is not an image: it holds HTML or XML, like a saved web page")
        raise BadSample(f"is not an image, or is cut short or damaged: it starts with {data[:12]!r}")

    def as_stored(self, data: bytes) -> NDArray[Any]:
        """Decodes any format but JPEG at the file's own bit depth, as one channel or BGR."""
        cv2 = opencv()
        return self._other(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)

    def _jpeg(self, data: bytes, reducible_to: int | None, needed: Needed | None) -> Image:
        header = self._header(data)
        self.components = header.components
        if header.orientation != 1 and not self.applies_exif:
            header = header._replace(orientation=1)
        self.full_size = (header.width, header.height) if header.orientation >= 5 else (header.height, header.width)
        divisor = 1
        # simplejpeg takes a minimum size, not a scale, and for a side of under 8 it could pick another scale than ours.
        if reducible_to and min(self.full_size) >= 8 and header.components < 4:
            while divisor < 8 and max(self.full_size) >= 2 * divisor * reducible_to:
                divisor *= 2
        if zero_runs.are_damage(data, header, _same_pixels):
            raise BadSample(_ZEROED)
        if is_faster_for(data, header):
            window = needed(*self.full_size) if needed and divisor == header.orientation == 1 else None
            image = self._baseline.decode(data, header, divisor, self._buffer_for(header, divisor), window)
            if image is not None:
                return _upright(image, header.orientation)
        return self._by_libraries(data, header, divisor)

    def _header(self, data: bytes) -> headers.JpegHeader:
        """Reuses the last header if its bytes are the same, as for one camera's frames. That is faster than parsing."""
        if self._last is None or not data.startswith(self._last[0]):
            header = headers.jpeg_header(data)
            _check_size(header.height, header.width)
            if header.length > len(data):
                raise BadSample(_CUT_SHORT)
            self._last = data[: header.length], header
        return self._last[1]

    def _buffer_for(self, header: headers.JpegHeader, divisor: int) -> Image:
        needed = math.prod(header.size_at(divisor)) * max(3, min(4, header.components)) + SPARE_OUTPUT_BYTES
        if needed > _MAX_REUSED_BYTES:
            return np.empty(needed, np.uint8)
        if len(self._buffer) < needed:
            self._buffer = np.empty(needed, np.uint8)
        return self._buffer

    def _by_libraries(self, data: bytes, header: headers.JpegHeader, divisor: int) -> Image:
        if data.endswith(bytes(8)) and data.find(_END, header.length) < 0:
            data = data.rstrip(b"\0")  # Zeros from a power cut or an unfinished download would decode as an image.
            data += b"\0" if data.endswith(b"\xff") else b""
        try:
            try:
                image = self._strictly(data, header, divisor)
            except ValueError as error:
                if "premature end of jpeg file" not in str(error).lower():
                    raise
                if header.progressive:  # It could end after any scan, so nothing shows that the file is complete.
                    raise BadSample(_CUT_SHORT) from None
                data += _END  # Many cameras and copies lose nothing but the end marker.
                image = self._strictly(data, header, divisor)
        except ValueError as error:
            if "premature end" in str(error).lower():
                raise BadSample(_CUT_SHORT) from None
            image = _leniently(data, header, str(error))
            if zero_runs.are_damage(data, header, _same_pixels, str(error)):
                raise BadSample(_ZEROED) from None
            # A rare subsampling that simplejpeg does not support is no flaw in the file.
            self.warning = None if "subsampling" in str(error).lower() else str(error)
            return _upright(image, header.orientation)
        if not headers.has_every_scan(data, header):
            self.warning = "it lacks its last scans, and so some detail"
        if header.components == 4:  # The file is intact, but simplejpeg's RGB from CMYK would differ from OpenCV's.
            image = _by_opencv_or_damaged(data + _END, "CMYK")
        return _upright(image, header.orientation)

    def _strictly(self, data: bytes, header: headers.JpegHeader, divisor: int) -> Image:
        return libjpeg.strictly(data, header, divisor, self._buffer_for(header, divisor))


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise BadSample(f"is too large: its {width:,}×{height:,} pixels are over the limit of {MAX_PIXELS:,}")


def _by_opencv(data: bytes, flags: int | None = None, applies_exif: bool = False) -> Image | None:
    """Returns RGB, or with `flags` whatever OpenCV gives for them. Returns None if decoding fails."""
    cv2 = opencv()
    try:
        as_stored = 0 if applies_exif else cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.imdecode(np.frombuffer(data, np.uint8), (flags or cv2.IMREAD_COLOR) | as_stored)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise BadSample(f"is too large: its header gives over the limit of {MAX_PIXELS:,} pixels") from None
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError from None
        return None
    rgb: Image | None = image if flags or image is None else cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)
    return rgb


def _jpeg_by_opencv(jpeg: bytes) -> Image | None:
    with libjpeg.capturing_warnings():
        return _by_opencv(jpeg)


def _same_pixels(jpeg: bytes, other: bytes) -> bool:
    first, second = map(_jpeg_by_opencv, (jpeg, other))
    return first is not None and second is not None and np.array_equal(first, second)


def _by_opencv_or_damaged(jpeg: bytes, complaint: str) -> Image:
    image = _jpeg_by_opencv(jpeg)
    if image is None:
        raise BadSample(f"is a damaged or unsupported JPEG ({complaint})")
    return image


def _leniently(data: bytes, header: headers.JpegHeader, complaint: str) -> Image:
    """Decodes a JPEG that the strict decoder gave up on, perhaps before it could see that data is missing.

    The decoder never reads past a complete image's last block. So if padding there changes a pixel, data is missing.
    """
    end = data.find(_END, header.length)
    if end < 0 and header.progressive:
        raise BadSample(_CUT_SHORT)
    body = (data[:end] if end >= 0 else data).rstrip(b"\xff")  # A last 0xFF would make a marker of the padding.
    image = _by_opencv_or_damaged(body + _END, complaint)
    padded = _jpeg_by_opencv(body + _PADDING + _END)
    if padded is None or not np.array_equal(image, padded):
        raise BadSample(_CUT_SHORT)
    return image


def _upright(image: Image, orientation: int) -> Image:
    if orientation == 1:
        return image
    cv2 = opencv()
    if orientation >= 5:
        image = cv2.transpose(image)
    axis = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    upright: Image = image if axis is None else cv2.flip(image, axis, dst=image)
    return upright
