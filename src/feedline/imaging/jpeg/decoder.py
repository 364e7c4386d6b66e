"""The baseline JPEG kernel's wrapper, which holds its buffers, and the choice of which files to try it on."""

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Window
from feedline.imaging.headers import JpegHeader
from feedline.imaging.jpeg.layout import huffman_tables, layout
from feedline.imaging.precompiled import scan

_MIN_WIDTH = 5  # libjpeg filters chroma another way in narrower images.


def is_faster_for(data: bytes, header: JpegHeader) -> bool:
    """Whether the kernel beats libjpeg. It gains in entropy decoding, so not on tiny or nearly blank images.

    It has been measured only on processors with AVX2.
    """
    return scan.HAS_AVX2 and len(data) >= max(6000, header.height * header.width // 16)


class BaselineDecoder:
    """Holds the kernel's scratch memory, so each thread needs its own."""

    def __init__(self) -> None:
        self._scratch = np.empty(0, np.uint8)
        self._header: JpegHeader | None = None
        self._layout: NDArray[np.int64] | None = None
        self._tables = b""
        self._built: bytes | None = None
        """The Huffman tables that are built in the scratch memory. Most files share the standard's, and reuse them."""

    def decode(
        self, data: bytes, header: JpegHeader, divisor: int, buffer: NDArray[np.uint8], window: Window | None = None
    ) -> NDArray[np.uint8] | None:
        """The pixels, in `buffer`, or None if the file is left to libjpeg. Those outside `window` are undefined."""
        if header is not self._header:
            self._header, self._layout, self._tables = header, layout(data, header), huffman_tables(data, header)
        height, width = header.size_at(divisor)
        size = 3 * height * width
        if self._layout is None or width < _MIN_WIDTH or len(buffer) < size + scan.SPARE_OUTPUT_BYTES:
            return None
        if len(self._scratch) < (needed := scan.scratch_bytes(len(data), header.width)):
            self._scratch, self._built = np.empty(needed, np.uint8), None
        has_tables, self._built = self._built == self._tables, None
        file, window = np.frombuffer(data, np.uint8), window or (0, 0, height, width)
        if not scan.decode_scan(file, self._layout, 8 // divisor, window, has_tables, self._scratch, buffer):
            return None
        self._built = self._tables
        return buffer[:size].reshape(height, width, 3)
