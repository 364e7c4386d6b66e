"""Listing the members of a plain tar with their offsets. The standard library's reader takes ten times as long."""

import os
import posixpath
import struct
import zlib
from typing import BinaryIO

from feedline.core.errors import DataError, shown
from feedline.core.texts import decoded

_BLOCK = 512
_HEADER = struct.Struct("100s24x12s12x8sc188xB166x")
"""A header's name, length, checksum and type flag, and the first byte of its ustar name prefix."""
_MAX_EXTENDED_HEADER = 1 << 20
Member = tuple[str, int, int]
"""A member's name, and the offset and length of its data."""
Labels = dict[int, bytes]
"""The first bytes of each `.cls` member, by its offset."""
LONGEST_LABEL = 1000


def _number(field: bytes) -> int:
    return int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.strip(b"\0 ") or b"0", 8)


def _checksum_matches(header: bytes, checksum: bytes) -> bool:
    """Sums a header's bytes with Adler-32, whose low half is 1 plus the sum. The checksum's field counts as spaces."""
    return not ((zlib.adler32(header) & 0xFFFF) + 255 - sum(checksum) - int(checksum.strip(b"\0 "), 8)) % 65521


def is_header(block: bytes) -> bool:
    try:
        return _checksum_matches(block, _HEADER.unpack(block)[2])
    except (ValueError, struct.error):
        return False


def members(file: BinaryIO, origin: str, labels: Labels | None = None) -> list[Member]:
    """The files in order. A link counts as the file that it leads to, or has a negative length if there is none.

    If given, `labels` is filled in the same pass, since seeking back in a remote file is slow.
    """
    names, offsets, lengths, links = _entries(file, origin, labels)
    found = list(zip(map(_normalized, decoded(names)), offsets, lengths, strict=True))
    places = {name: (offset, length) for name, offset, length in found} if links else {}
    for at, target in links.items():
        found[at] = found[at][0], *places.get(_normalized(decoded([target])[0]), (0, -1))
    return found


def _normalized(name: str) -> str:
    return posixpath.normpath(name).lstrip("/") if "/" in name else name


def _entries(
    file: BinaryIO, origin: str, labels: Labels | None
) -> tuple[list[bytes], list[int], list[int], dict[int, bytes]]:
    """Returns the members' names, offsets and lengths, and each link's target by the link's index."""
    names, offsets, lengths, links = list[bytes](), list[int](), list[int](), dict[int, bytes]()
    size, at, extra = file.seek(0, os.SEEK_END), 0, dict[bytes, bytes]()
    try:
        while True:
            file.seek(at)
            name, length, checksum, kind, has_prefix = _HEADER.unpack(header := file.read(_BLOCK))
            if not name[0] and not any(header) and not any(file.read(_BLOCK)):
                if not (at := _next_archive(file)):
                    return names, offsets, lengths, links
                continue
            length = 0 if kind in b"12345" else int(extra[b"size"]) if b"size" in extra else _number(length)
            if not (_checksum_matches(header, checksum) and 0 <= length <= size - at - _BLOCK):
                raise ValueError
            if kind in b"LKx":
                data = file.read(min(length, _MAX_EXTENDED_HEADER))
                extra |= _pax(data) if kind == b"x" else {b"path" if kind == b"L" else b"linkpath": data}
            else:
                if has_prefix and header[257:263] == b"ustar\0":
                    name = header[345:500].partition(b"\0")[0] + b"/" + name
                if extra:
                    name = extra.get(b"path", name)
                name = name.partition(b"\0")[0]
                if kind in b"12":
                    target = extra.get(b"linkpath", header[157:257]).partition(b"\0")[0]
                    links[len(names)] = posixpath.join(posixpath.dirname(name) if kind == b"2" else b"", target)
                if kind in b"0\x00712":
                    names.append(name)
                    offsets.append(at + _BLOCK)
                    lengths.append(-1 if kind in b"12" else length)
                    if labels is not None and name[-4:].lower() == b".cls":
                        labels[at + _BLOCK] = file.read(min(length, LONGEST_LABEL))
                extra.clear()
            at += (length + 2 * _BLOCK - 1) & -_BLOCK
    except (ValueError, struct.error):
        raise DataError(
            f"{shown(origin)} is cut short or damaged at byte {at:,} of its tar. Copy or download it again."
        ) from None


def _next_archive(file: BinaryIO) -> int:
    """The offset of the next archive, or 0 if there is none. Shards joined with `cat` have zeros between them."""
    while block := file.read(_BLOCK):
        if block.strip(b"\0"):
            return file.tell() - _BLOCK if is_header(block) else 0
    return 0


def _pax(data: bytes) -> dict[bytes, bytes]:
    """Parses a PAX header, whose records have the form "length key=value" and end in a line feed."""
    fields: dict[bytes, bytes] = {}
    if b"path=" not in data and b"size=" not in data:  # Most PAX headers hold only a finer timestamp.
        return fields
    while data.strip(b"\0"):
        digits = data.partition(b" ")[0]
        if (length := int(digits)) <= len(digits):
            raise ValueError
        key, _, fields[key] = data[len(digits) + 1 : length - 1].partition(b"=")
        data = data[length:]
    return fields
