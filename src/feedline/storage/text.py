"""Reading a text file, whatever its encoding and its line endings."""

import codecs
import contextlib
import re

from feedline.core import account, urls
from feedline.core.errors import DataError, quoted, shown
from feedline.storage import filesystem
from feedline.storage.opening import opened

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
_MAX_MESS = 100  # The library's default is for prose, and rejects rows of numbers and separators.
# Maps bytes that are not UTF-8, as `surrogateescape` leaves them, to their Windows-1252 characters.
_FROM_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_LFS_POINTER = "version https://git-lfs.github.com/spec/"


def from_windows(escaped: str) -> str:
    return _ESCAPED_BYTE.sub(lambda found: _FROM_WINDOWS[ord(found[0])], escaped)


def read(path: str, most_bytes: int = -1, encoding: str | None = None) -> str:
    """Returns the text with every line ending as a line feed.

    With `most_bytes`, it only peeks at the start, and neither refuses nor doubts what it finds there.
    """
    with filesystem.binary(path) if urls.is_url(path) else opened(path) as file:
        text = _decoded(path, file.read(most_bytes), encoding, is_a_peek=most_bytes >= 0)
    if most_bytes < 0 and text.startswith(_LFS_POINTER):
        raise DataError(f'{shown(path)} is a Git LFS pointer, and not the file itself. Run "git lfs pull".')
    # Concatenated files have a byte order mark at the start of each. DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    for ending in ("\r\r\n", "\r\n", "\r") if "\r" in text else ():
        text = text.replace(ending, "\n")
    return text


def _decoded(path: str, data: bytes, encoding: str | None, is_a_peek: bool) -> str:
    if encoding is None:
        with contextlib.suppress(UnicodeDecodeError):
            if 0 not in data[:1024]:  # English in UTF-16 is valid UTF-8 too, but for its zero bytes.
                return data.decode()
        encoding = _detected(data)
    if encoding is None:
        return _as_windows(path, data, is_a_peek)
    try:
        return data.decode(encoding, "replace" if is_a_peek else "strict")
    except UnicodeError as error:
        raise DataError(
            f"{shown(path)} is not {encoding}, or is damaged at byte {getattr(error, 'start', 0):,}. Pass the "
            "encoding= that it was saved in, or save it again as UTF-8."
        ) from None


def _detected(data: bytes) -> str | None:
    """Returns the encoding if it is UTF-16 or UTF-32."""
    import charset_normalizer

    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=_MAX_MESS, preemptive_behaviour=False
    )
    # Almost any bytes pass for Chinese in UTF-16, but a file of data also has some ASCII.
    best = next((each.encoding for each in matches if re.search("[ -~\n]{3}", str(each))), None)
    if best in (None, "utf_8", "cp1252"):  # If it has a byte order mark, it is damaged, which decoding will report.
        return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None
    return best


def _as_windows(path: str, data: bytes, is_a_peek: bool) -> str:
    """Whatever is valid UTF-8 is read as that, since another program may have added lines."""
    text = data.decode(errors="surrogateescape")
    if not is_a_peek and (found := _ESCAPED_BYTE.search(text)):
        before = re.split("[\r\n]", text[max(0, found.start() - 20) : found.start()])[-1]
        example = from_windows(before + re.split("[\r\n]", text[found.start() : found.start() + 20])[0])
        account.doubt(
            f"{shown(path)} is not UTF-8, and is read as Windows-1252, which gives {quoted(example)}. Pass "
            'encoding="cp1252" if that is right, or else its own encoding, such as "shift_jis", "gbk" or "cp1251".'
        )
    return from_windows(text)
