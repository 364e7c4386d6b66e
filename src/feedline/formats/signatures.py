"""Telling an encoded image from other bytes, by how it starts."""

import re

LENGTH = 16
_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|P[1-7]\s+[#\dW]"
    rb"|....ftyp(?:avi[fs]|hei[cx]|mif1)|\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    re.DOTALL,
)


def is_an_image(data: bytes | bytearray | memoryview) -> bool:
    return _IMAGE.match(data) is not None
