"""Decoding a file's bytes to upright pixels, but never with grey rows for missing data."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.core.ops import Window
from feedline.imaging import codecs, doubts, headers
from feedline.imaging.codecs import by_opencv
from feedline.imaging.jpeg import libjpeg, zero_runs
from feedline.imaging.jpeg.decoder import BaselineDecoder, is_faster_for
from feedline.imaging.precompiled import scan
from feedline.imaging.raster import CUT_SHORT, Raster, Use, as_rgb, check_size, upright, upright_view

Image = NDArray[np.uint8]
Needed = Callable[[int, int], Window]
"""Given an image's height and width, returns the window of it that will be used."""
_MAX_REUSED_BYTES = 64 << 20
_END = b"\xff\xd9"
# Filler with all eight restart markers, so that there is data on both sides of whichever one the decoder expects.
_PADDING = b"".join(bytes([*range(1, 255), 0xFF, marker]) for marker in range(0xD0, 0xD8)) + bytes(range(1, 255))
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
        self.doubt: str | None = None
        """What the last picture lacks of what its file holds, as a sentence that follows the file's name."""
        self.full_size = 0, 0
        """The last image's upright height and width, had it not been reduced."""
        self.orientation = 1
        """The last file's EXIF orientation, whether or not it was applied."""
        self.components = 0
        """How many colour components the last JPEG has."""

    def decode(self, data: bytes, reducible_to: int | None = None, needed: Needed | None = None) -> Image:
        """Detects the format from the content, and decodes it to 8-bit RGB. Raises `BadSample`.

        A JPEG is decoded at a half, a quarter or an eighth if its longest side stays `reducible_to` or more.
        What is not `needed` may be left unwritten.
        """
        self.warning = self.doubt = None
        if data.startswith(headers.JPEG_START):
            return self._jpeg(data, reducible_to, needed)
        raster = codecs.read(data, Use.PICTURE)
        image, self.orientation = as_rgb(raster), raster.orientation
        self.doubt = doubts.about_picture(data, raster, image)
        if raster.orientation != 1 and self.applies_exif:
            image = upright(image, raster.orientation)
        self.full_size = image.shape[0], image.shape[1]
        return image

    def as_stored(self, data: bytes, use: Use) -> Raster:
        """Like `decode`, but gives every band in the file's own type."""
        if data.startswith(headers.JPEG_START):
            image = self.decode(data)
            return Raster(image[:, :, :1] if self.components == 1 else image)
        self.warning = self.doubt = None
        raster = codecs.read(data, use)
        samples = upright_view(raster.samples, raster.orientation if self.applies_exif else 1)
        self.full_size, self.orientation = (samples.shape[0], samples.shape[1]), raster.orientation
        return raster._replace(samples=samples, orientation=1)

    def _jpeg(self, data: bytes, reducible_to: int | None, needed: Needed | None) -> Image:
        header = self._header(data)
        self.components, self.orientation = header.components, header.orientation
        if header.orientation != 1 and not self.applies_exif:
            header = header._replace(orientation=1)
        self.full_size = (header.width, header.height) if header.orientation >= 5 else (header.height, header.width)
        if header.is_lossless:
            return upright(_lossless(data, header), header.orientation)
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
                return upright(image, header.orientation)
        return self._by_libraries(data, header, divisor)

    def _header(self, data: bytes) -> headers.JpegHeader:
        """Reuses the last header if its bytes are the same, as for one camera's frames. That is faster than parsing."""
        if self._last is None or not data.startswith(self._last[0]):
            header = headers.jpeg_header(data)
            check_size(header.height, header.width)
            if header.length > len(data):
                raise BadSample(CUT_SHORT)
            self._last = data[: header.length], header
        return self._last[1]

    def _buffer_for(self, header: headers.JpegHeader, divisor: int) -> Image:
        needed = math.prod(header.size_at(divisor)) * max(3, min(4, header.components)) + scan.SPARE_OUTPUT_BYTES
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
                    raise BadSample(CUT_SHORT) from None
                data += _END  # Many cameras and copies lose nothing but the end marker.
                image = self._strictly(data, header, divisor)
        except ValueError as error:
            if "premature end" in str(error).lower():
                raise BadSample(CUT_SHORT) from None
            image = _leniently(data, header, str(error))
            if zero_runs.are_damage(data, header, _same_pixels, str(error)):
                raise BadSample(_ZEROED) from None
            # A rare subsampling that simplejpeg does not support is no flaw in the file.
            self.warning = None if "subsampling" in str(error).lower() else str(error)
            return upright(image, header.orientation)
        if not headers.has_every_scan(data, header):
            self.warning = "it lacks its last scans, and so some detail"
        if header.components == 4:  # The file is intact, but simplejpeg's RGB from CMYK would differ from OpenCV's.
            image = _by_opencv_or_damaged(data + _END, "CMYK")
        return upright(image, header.orientation)

    def _strictly(self, data: bytes, header: headers.JpegHeader, divisor: int) -> Image:
        return libjpeg.strictly(data, header, divisor, self._buffer_for(header, divisor))


def _jpeg_by_opencv(jpeg: bytes) -> Image | None:
    with libjpeg.capturing_warnings():
        raster = by_opencv.attempt(jpeg, Use.PICTURE)
    return raster.samples if raster else None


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
    body = _without_end(data, header)
    image = _by_opencv_or_damaged(body + _END, complaint)
    padded = _jpeg_by_opencv(body + _PADDING + _END)
    if padded is None or not np.array_equal(image, padded):
        raise BadSample(CUT_SHORT)
    return image


def _lossless(data: bytes, header: headers.JpegHeader) -> Image:
    """simplejpeg reads no lossless file, and OpenCV none in grey. Missing data shows as it does in `_leniently`."""
    from feedline.imaging.codecs import by_pillow

    body = _without_end(data, header)
    image, padded = (as_rgb(by_pillow.decoded(body + tail + _END, Use.PICTURE, "Jpeg")) for tail in (b"", _PADDING))
    if not np.array_equal(image, padded):
        raise BadSample(CUT_SHORT)
    return image


def _without_end(data: bytes, header: headers.JpegHeader) -> bytes:
    end = data.find(_END, header.length)
    if end < 0 and header.progressive:
        raise BadSample(CUT_SHORT)
    return (data[:end] if end >= 0 else data).rstrip(b"\xff")  # A last 0xFF would make a marker of the padding.
