"""A text file, in whichever encoding and with whichever line ends it was saved."""

import codecs

from feedline.core import urls
from feedline.core.errors import DataError, shown
from feedline.storage import filesystem
from feedline.storage.opening import opened

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Bytes that are not UTF-8, as `surrogateescape` leaves them, to what they mean in Windows-1252.
_FROM_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}


def from_windows(escaped: str) -> str:
    return escaped.translate(_FROM_WINDOWS)


def read(path: str, most_bytes: int = -1) -> str:
    """Lines end in a line feed. With `most_bytes`, only the start."""
    with filesystem.binary(path) if urls.is_url(path) else opened(path) as file:
        data = file.read(most_bytes)
    try:
        text = data.decode(_encoding(data), "strict")
    except UnicodeDecodeError as error:
        if error.encoding == "utf-8":  # Byte by byte, since lines may have been added with another program.
            text = from_windows(data.decode(errors="surrogateescape"))
        elif most_bytes >= 0:
            text = data.decode(_encoding(data), "replace")
        else:
            raise DataError(
                f"{shown(path)} is damaged {error.encoding} at byte {error.start:,}. Save it again."
            ) from None
    # Files that were joined end to end have a mark at the start of each. DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[:1024:2], data[1:1024:2]
    for encoding, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if 2 * high.count(0) > len(high) and 8 * low.count(0) < len(low):
            return encoding
    return "utf-8"
