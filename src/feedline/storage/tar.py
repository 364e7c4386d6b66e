"""Listing the members of a plain tar with their offsets. The standard library's reader takes ten times as long."""

import dataclasses
import os
import posixpath
import struct
import zlib
from collections.abc import Callable
from typing import BinaryIO

from feedline.core.errors import DataError, shown
from feedline.core.texts import decoded

BLOCK = 512
_HEADER = struct.Struct("100s24x12s12x8sc188xB166x")
"""A header's name, length, checksum and type flag, and the first byte of its ustar name prefix."""
_MAX_EXTENDED_HEADER = 1 << 20
_LONGEST_LABEL = 1000
_MOST_LINKS_IN_A_CHAIN = 40
Member = tuple[str, int, int]
"""A member's name, and the offset and length of its data."""


@dataclasses.dataclass
class Listing:
    members: list[Member] = dataclasses.field(default_factory=list)
    """The files in order. A link counts as the file that it leads to, or has a negative length if there is none."""
    folders: list[str] = dataclasses.field(default_factory=list)
    links: dict[str, str] = dataclasses.field(default_factory=dict)
    """The links that lead to no file in the tar, each with its target. The target may be a folder."""
    labels: dict[int, bytes] = dataclasses.field(default_factory=dict)
    """The start of each `.cls` member, by its offset. Seeking back to them in a remote file would be slow."""
    sparse: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    """For each sparse member, the offset of its first header, and the offset beyond the tar's end at which `members`
    has it. `extraction.filled_in` makes the copy of the tar that has it there.
    """
    unread_from: int = 0
    """Where data follows the end of the archive, or 0."""


def _number(field: bytes) -> int:
    return int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.partition(b"\0")[0].strip() or b"0", 8)


def _checksum_matches(header: bytes, checksum: bytes) -> bool:
    """Sums a header's bytes with Adler-32, whose low half is 1 plus the sum. The checksum's field counts as spaces."""
    return not ((zlib.adler32(header) & 0xFFFF) + 255 - sum(checksum) - int(checksum.strip(b"\0 "), 8)) % 65521


def is_header(block: bytes) -> bool:
    try:
        return _checksum_matches(block, _HEADER.unpack(block)[2])
    except (ValueError, struct.error):
        return False


def damaged(origin: str, at: int) -> DataError:
    return DataError(f"{shown(origin)} is cut short or damaged at byte {at:,} of its tar. Copy or download it again.")


def listing(file: BinaryIO, origin: str, tick: Callable[[], None] = lambda: None) -> Listing:
    """Reads every header. `tick` is called now and then, as a sign of progress."""
    found = Listing()
    names, offsets, lengths, targets = _entries(file, origin, found, tick)
    found.members = members = list(zip(map(_normalized, decoded(names)), offsets, lengths, strict=True))
    last = {name: at for at, (name, _, _) in enumerate(members) if targets.get(at) != name} if targets else {}
    for start, target in targets.items():
        at = start
        for _ in range(_MOST_LINKS_IN_A_CHAIN):
            at = last.get(targets[at], at) if at in targets else at
        if at in targets:
            found.links[members[start][0]] = target
        else:
            members[start] = members[start][0], *members[at][1:]
    return found


def _normalized(name: str) -> str:
    is_odd = "/" in name and ("./" in name or "//" in name or name[0] == "/" or name[-1] in "/.")
    return posixpath.normpath(name).lstrip("/") if is_odd else name


def _entries(
    file: BinaryIO, origin: str, found: Listing, tick: Callable[[], None]
) -> tuple[list[bytes], list[int], list[int], dict[int, str]]:
    """Returns the members' names, offsets and lengths, and each link's target by the link's index."""
    names, offsets, lengths, targets = list[bytes](), list[int](), list[int](), dict[int, str]()
    size, extra, labels = file.seek(0, os.SEEK_END), dict[bytes, bytes](), found.labels
    at, first_header, beyond = 0, 0, size
    try:
        while True:
            file.seek(at)
            name, length, checksum, kind, has_prefix = _HEADER.unpack(header := file.read(BLOCK))
            if not name[0] and not any(header) and not any(file.read(BLOCK)):
                if extra:
                    raise ValueError
                if not (at := _next_archive(file, found)):
                    return names, offsets, lengths, targets
                first_header = at
                continue
            length = _number(length)
            if kind not in b"LKxXg":
                length = 0 if kind in b"123456" else int(extra[b"size"]) if b"size" in extra else length
            start = at + BLOCK if kind != b"S" else _after_sparse_map(file, header)
            if not (_checksum_matches(header, checksum) and 0 <= length <= size - start):
                raise ValueError
            after = start + ((length + BLOCK - 1) & -BLOCK)
            if kind in b"LKxX":
                data = file.read(min(after - start, _MAX_EXTENDED_HEADER))
                extra |= _pax(data) if kind in b"xX" else {b"path" if kind == b"L" else b"linkpath": data}
            elif kind != b"g":
                if has_prefix and header[257:263] == b"ustar\0":
                    name = header[345:500].partition(b"\0")[0] + b"/" + name
                if extra or kind == b"S":
                    name = extra.get(b"GNU.sparse.name") or extra.get(b"path", name)
                    if (whole := _size_with_holes(header, kind, extra)) is not None:
                        found.sparse.append((first_header, beyond))
                        kind, start, length, beyond = b"S", beyond, whole, beyond + whole
                name = name.partition(b"\0")[0]
                if kind in b"5D" or name[-1:] == b"/":
                    found.folders.append(_normalized(decoded([name])[0]))
                elif kind in b"0\x00712S":
                    if kind in b"12":
                        target = extra.get(b"linkpath", header[157:257]).partition(b"\0")[0]
                        target = posixpath.join(posixpath.dirname(name) if kind == b"2" else b"", target)
                        targets[len(names)], length = _normalized(decoded([target])[0]), -1
                    elif name[-4:].lower() == b".cls" and kind != b"S":
                        labels[start] = file.read(min(length, _LONGEST_LABEL))
                    names.append(name)
                    offsets.append(start)
                    lengths.append(length)
                    if not len(names) % 1024:
                        tick()
                extra.clear()
                first_header = after
            at = after
    except (ValueError, IndexError, struct.error):
        raise damaged(origin, at) from None


def _after_sparse_map(file: BinaryIO, header: bytes) -> int:
    """Skips the blocks in which an old GNU header continues its map of holes."""
    continues = header[482]
    while continues:
        continues = file.read(BLOCK)[504]
    return file.tell()


def _size_with_holes(header: bytes, kind: bytes, extra: dict[bytes, bytes]) -> int | None:
    """The size of a sparse member, in the old GNU form or one of the three PAX forms. None for any other member."""
    in_pax = extra.get(b"GNU.sparse.realsize") or extra.get(b"GNU.sparse.size")
    size = _number(header[483:495]) if kind == b"S" else None if in_pax is None else int(in_pax)
    if size is not None and not 0 <= size < 1 << 43:
        raise ValueError
    return size


def _next_archive(file: BinaryIO, found: Listing) -> int:
    """The offset of the next archive, or 0 if there is none. Shards joined with `cat` have zeros between them."""
    while block := file.read(BLOCK):
        if block.strip(b"\0"):
            if is_header(block):
                return file.tell() - BLOCK
            found.unread_from = file.tell() - len(block)
            break
    return 0


def _pax(data: bytes) -> dict[bytes, bytes]:
    """Parses a PAX header, whose records have the form "length key=value" and end in a line feed."""
    fields: dict[bytes, bytes] = {}
    if b"path=" not in data and b"size=" not in data:  # Most PAX headers hold only a finer timestamp.
        return fields
    at, end = 0, len(data.rstrip(b"\0"))
    while at < end:
        space = data.index(b" ", at)
        after = at + int(data[at:space])
        key, is_pair, value = data[space + 1 : after].partition(b"=")
        if not (is_pair and space < after <= end and value.endswith(b"\n")):
            raise ValueError
        fields[key], at = value[:-1], after
    return fields
