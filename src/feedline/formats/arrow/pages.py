"""Finding the byte offset of each value in an uncompressed Parquet column, which PyArrow does not tell.

It reads the footer, the page headers and each value's length, but no value. Field numbers are from parquet.thrift.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.files import ABSENT
from feedline.formats.arrow.thrift import Cursor, Read, Unexpected, number

Spans = NDArray[np.int64]
"""Each value's offset and length. A null has the length `ABSENT`."""
_BYTE_ARRAY, _UNCOMPRESSED = 6, 0
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_PADDINGS = (0, 8)
"""How many bytes may follow a page's last value. fastparquet adds eight."""


class Chunk(NamedTuple):
    """One row group's part of a column of byte arrays that is in no list."""

    start: int
    end: int
    rows: int
    max_level: int
    """The definition level of a value that is not null."""


def footer_of(read: Read, size: int) -> dict[int, Any]:
    """The file's metadata. PyArrow has it too, but aborts the process when asked about a damaged column chunk."""
    start = size - 8 - int.from_bytes(read(4, size - 8), "little")
    if start < 4:
        raise Unexpected
    return Cursor(read, start, size - 8).struct()


def uncompressed_bytes(footer: dict[int, Any], group: int, leaf: int) -> int:
    return number(footer, 4, group, 1, leaf, 3, 6)


def extent(footer: dict[int, Any], group: int, leaf: int) -> tuple[int, int]:
    """The start and end of a column chunk. Raises `Unexpected` unless it has uncompressed byte arrays."""
    about = 4, group, 1, leaf, 3
    if number(footer, *about, 1) != _BYTE_ARRAY or number(footer, *about, 4) != _UNCOMPRESSED:
        raise Unexpected
    start = number(footer, *about, 9)
    with contextlib.suppress(Unexpected):  # There may be no dictionary, for which some writers give the offset 0.
        start = min(start, number(footer, *about, 11) or start)
    return start, start + number(footer, *about, 7)


def spans_of(read: Read, chunk: Chunk) -> Spans:
    """Raises `Unexpected` unless the pages are plain or dictionary-encoded, and all their sizes add up."""
    at, left = chunk.start, chunk.rows
    dictionary = np.empty((0, 2), np.int64)
    pages = [dictionary]
    while left > 0:
        cursor = Cursor(read, at, chunk.end)
        header = cursor.struct()
        kind, size = number(header, 1), number(header, 3)
        if size != number(header, 2) or (at := cursor.at + size) > chunk.end:
            raise Unexpected
        page = Cursor(read, cursor.at, at)
        if kind == _DICTIONARY_PAGE and number(header, 7, 2) in (_PLAIN, _PLAIN_DICTIONARY):
            dictionary = _plain(read, page.at, at, number(header, 7, 1))
            continue
        is_present, encoding = _presence(header, page, left, chunk.max_level)
        spans, count = np.tile(np.array([0, ABSENT], np.int64), (len(is_present), 1)), int(is_present.sum())
        if encoding == _PLAIN:
            spans[is_present] = _plain(read, page.at, at, count)
        elif encoding not in (_PLAIN_DICTIONARY, _RLE_DICTIONARY):
            raise Unexpected
        elif count:
            entries = _runs(page, page.take(1)[0], count)
            if entries.max() >= len(dictionary):
                raise Unexpected
            spans[is_present] = dictionary[entries]
        pages.append(spans)
        left -= len(spans)
    return np.concatenate(pages)


def _presence(header: dict[int, Any], page: Cursor, most: int, max_level: int) -> tuple[NDArray[np.bool_], int]:
    """Returns which of a data page's values are not null, and their encoding. It leaves `page` at the first value."""
    kind = number(header, 1)
    if kind == _DATA_PAGE and (not max_level or number(header, 5, 3) == _RLE):
        count, encoding = number(header, 5, 1), number(header, 5, 2)
        size = int.from_bytes(page.take(4), "little") if max_level else 0
    elif kind == _DATA_PAGE_V2 and not number(header, 8, 6):
        count, encoding, size = number(header, 8, 1), number(header, 8, 4), number(header, 8, 5)
    else:
        raise Unexpected
    if count > most:
        raise Unexpected
    end = page.at + size
    levels = _runs(page, max_level.bit_length(), count) if max_level else np.zeros(count, np.int64)
    if page.at > end or levels.max(initial=0) > max_level:
        raise Unexpected
    page.at = end
    return levels == max_level, encoding


def _runs(page: Cursor, bits: int, count: int) -> NDArray[np.int64]:
    """Decodes `count` numbers from Parquet's hybrid of run lengths and bit packing."""
    if bits > 32:
        raise Unexpected
    numbers, at = np.zeros(count, np.int64), 0
    while at < count and bits:
        length, is_packed = divmod(page.varint(), 2)
        taken = min(count - at, 8 * length if is_packed else length)
        if not taken:
            raise Unexpected
        if is_packed:
            packed = np.frombuffer(page.take(-(-taken * bits // 8)), np.uint8)
            digits = np.unpackbits(packed, count=taken * bits, bitorder="little").reshape(taken, bits)
            numbers[at : at + taken] = digits @ (1 << np.arange(bits))
        else:
            numbers[at : at + taken] = int.from_bytes(page.take(-(-bits // 8)), "little")
        at += taken
    return numbers


def _plain(read: Read, at: int, end: int, count: int) -> Spans:
    """Walks through values that each follow their length."""
    spans: list[int] = []
    for _ in range(count):
        if at + 4 > end:
            raise Unexpected
        length = int.from_bytes(read(4, at), "little")
        spans += at + 4, length
        at += 4 + length
    if end - at not in _PADDINGS:
        raise Unexpected
    return np.array(spans, np.int64).reshape(-1, 2)
