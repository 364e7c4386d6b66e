"""Where the files in a plain tar lie. The standard library's reader takes twenty times as long for each."""

import os
import posixpath
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from feedline.core.errors import DataError, shown

_BLOCK = 512
_LONGEST_EXTRA = 1 << 20
Member = tuple[str, int, int]
"""Name, offset and length."""


def _number(field: bytes) -> int:
    return int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.partition(b"\0")[0].strip() or b"0", 8)


def is_header(block: bytes) -> bool:
    try:
        # The low half of Adler-32 is 1 plus the bytes' sum. The checksum counts its own field as spaces.
        total = (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[148:156]) + 8 * ord(" ")
        return len(block) == _BLOCK and (total - _number(block[148:156])) % 65521 == 0
    except (ValueError, IndexError):
        return False


def members(file: BinaryIO, origin: str) -> list[Member]:
    """The files in order. A link counts as the file that it leads to, or has a negative length if there is none."""
    found: list[Member] = []
    links = []
    for name, kind, target, offset, length in _entries(file, origin):
        if kind in b"12":
            links.append((len(found), posixpath.join(posixpath.dirname(name) if kind == b"2" else "", target)))
        if kind in b"\x000712" and not name.endswith("/"):
            found.append((posixpath.normpath(name).lstrip("/"), offset, length if kind in b"\x0007" else -1))
    places = {name: (offset, length) for name, offset, length in found} if links else {}
    for at, target in links:
        found[at] = found[at][0], *places.get(posixpath.normpath(target).lstrip("/"), (0, -1))
    return found


def _entries(file: BinaryIO, origin: str) -> Iterator[tuple[str, bytes, str, int, int]]:
    size, at, extra = os.fstat(file.fileno()).st_size, 0, dict[bytes, bytes]()
    while True:
        file.seek(at)
        header = file.read(_BLOCK)
        if header == bytes(_BLOCK) and not file.read(_BLOCK).strip(b"\0"):
            if not (rest := _next_archive(file)):
                return
            at = rest
            continue
        try:
            if not is_header(header):
                raise ValueError
            kind, offset = header[156:157], at + _BLOCK
            length = 0 if kind in b"12345" else int(extra.get(b"size") or _number(header[124:136]))
            if not 0 <= length <= size - offset:
                raise ValueError
            if kind in b"LKx":
                data = file.read(min(length, _LONGEST_EXTRA))
                extra |= _pax(data) if kind == b"x" else {b"path" if kind == b"L" else b"linkpath": data.rstrip(b"\0")}
        except ValueError:
            raise DataError(
                f"{shown(origin)} is cut short or damaged at byte {at:,} of its tar. Copy or download it again."
            ) from None
        at = offset + (length + _BLOCK - 1) // _BLOCK * _BLOCK
        if kind not in b"LKx":
            name = header[:100].partition(b"\0")[0]
            if header[345] and header[257:263] == b"ustar\0":
                name = header[345:500].partition(b"\0")[0] + b"/" + name
            target = extra.get(b"linkpath", header[157:257].partition(b"\0")[0]) if kind in b"12" else b""
            yield os.fsdecode(extra.get(b"path", name).partition(b"\0")[0]), kind, os.fsdecode(target), offset, length
            extra = {}


def _next_archive(file: BinaryIO) -> int:
    """Shards that were joined with `cat` have zeros between them. 0 if nothing follows."""
    while block := file.read(_BLOCK):
        if block.strip(b"\0"):
            return file.tell() - _BLOCK if is_header(block) else 0
    return 0


def _pax(data: bytes) -> dict[bytes, bytes]:
    """Records of the form "length key=value", each with a line feed."""
    fields = {}
    while data.strip(b"\0"):
        digits = data.partition(b" ")[0]
        if (length := int(digits)) <= len(digits):
            raise ValueError
        key, _, fields[key] = data[len(digits) + 1 : length - 1].partition(b"=")
        data = data[length:]
    return fields
