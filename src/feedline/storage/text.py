"""Reading a text file, whatever its encoding and its line endings."""

import codecs

from feedline.core import urls
from feedline.core.errors import DataError, shown
from feedline.storage import filesystem
from feedline.storage.opening import opened

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Maps bytes that are not UTF-8, as `surrogateescape` leaves them, to their Windows-1252 characters.
_FROM_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}


def from_windows(escaped: str) -> str:
    return escaped.translate(_FROM_WINDOWS)


def read(path: str, most_bytes: int = -1) -> str:
    """Returns the text with every line ending as a line feed. With `most_bytes`, it reads only the start."""
    with filesystem.binary(path) if urls.is_url(path) else opened(path) as file:
        data = file.read(most_bytes)
    try:
        text = data.decode(_encoding(data), "strict")
    except UnicodeDecodeError as error:
        if error.encoding == "utf-8":  # Fall back byte by byte, since another program may have added lines.
            text = from_windows(data.decode(errors="surrogateescape"))
        elif most_bytes >= 0:
            text = data.decode(_encoding(data), "replace")
        else:
            raise DataError(
                f"{shown(path)} is damaged {error.encoding} at byte {error.start:,}. Save it again."
            ) from None
    # Concatenated files have a byte order mark at the start of each. DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _encoding(data: bytes) -> str:
    for mark, encoding in _BOMS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[:1024:2], data[1:1024:2]
    for encoding, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if 2 * high.count(0) > len(high) and 8 * low.count(0) < len(low):
            return encoding
    return "utf-8"
