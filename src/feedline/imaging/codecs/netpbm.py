"""PBM, PGM, PPM and PAM, which is also the form in which images held as raw pixels arrive.

The samples are a view of the file. OpenCV ignores a binary file's maximum value, and Pillow scales a mask's values.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.imaging.raster import CUT_SHORT, Raster, Use, check_size

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10}+)"
_END = rb"(?:#[^\r\n]*+)?\s"
_BITMAP_HEADER, _HEADER = (re.compile(b"P." + _NUMBER * count + _END) for count in (2, 3))
_PAM_FIELD = re.compile(rb"^[ \t]*(WIDTH|HEIGHT|DEPTH|MAXVAL)[ \t]+(\d{1,10})\b", re.MULTILINE)
_PAM_END = b"ENDHDR\n"
_COMMENT = re.compile(rb"#[^\r\n]*")


def read(data: bytes, use: Use) -> Raster:
    kind = data[1] - ord("0")
    width, height, bands, white, start = header_of(data)
    if not (width and height and bands and 0 < white < 65536):
        raise BadSample("is cut short or damaged: its netpbm header gives no valid size and maximum value")
    check_size(height, width, bands)
    dtype, count = np.dtype(">u2" if white > 255 else "u1"), height * width * bands
    if kind == 4:
        packed = _binary(data, start, dtype, height * -(-width // 8)).reshape(height, -1)
        samples = np.unpackbits(packed, 1, width)
    else:
        samples = _binary(data, start, dtype, count) if kind > 4 else _text(data[start:], kind, white, count)
    samples = samples.reshape(height, width, bands)
    return Raster(samples ^ 1 if kind in (1, 4) else samples, bands in (2, 4), white)  # In a PBM, 1 is black.


def header_of(data: bytes) -> tuple[int, ...]:
    """Returns the width, the height, the bands, the maximum value and the start of the samples. Zeros are invalid."""
    kind = data[1] - ord("0")
    return _pam_header(data) if kind == 7 else _header(data, kind)


def _header(data: bytes, kind: int) -> tuple[int, ...]:
    found = (_BITMAP_HEADER if kind in (1, 4) else _HEADER).match(data)
    if not found:
        return (0,) * 5
    white = 1 if kind in (1, 4) else int(found[3])
    return int(found[1]), int(found[2]), 3 if kind in (3, 6) else 1, white, found.end()


def _pam_header(data: bytes) -> tuple[int, ...]:
    end = data.find(_PAM_END)
    fields = dict(_PAM_FIELD.findall(data, 0, max(0, end)))
    return *(int(fields.get(name, 0)) for name in (b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL")), end + len(_PAM_END)


def _binary(data: bytes, start: int, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    if len(data) < start + count * dtype.itemsize:
        raise BadSample(CUT_SHORT)
    return np.frombuffer(data, dtype, count, start)


def _text(body: bytes, kind: int, white: int, count: int) -> NDArray[Any]:
    body = _COMMENT.sub(b"", body)
    if body.translate(None, b"0123456789 \t\r\n\v\f"):
        raise BadSample("is damaged: its netpbm data has something other than digits")
    if kind == 1:  # Its digits need no spaces between them.
        values = np.frombuffer(b"".join(body.split()), np.uint8) - ord("0")
    else:
        values = np.fromstring(body.strip(), np.int64, sep=" ")
    if len(values) < count:
        raise BadSample(CUT_SHORT)
    if values[:count].max() > white:
        raise BadSample(f"is damaged: it has a value above its maximum of {white:,}")
    return values[:count].astype(np.uint16 if white > 255 else np.uint8)
