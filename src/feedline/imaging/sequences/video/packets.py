"""Reads a track's packets in decode order, and holds back those that are plainly damaged."""

import contextlib
from collections.abc import Generator
from typing import NamedTuple

from feedline.core.files import MAX_FILE_BYTES
from feedline.imaging.sequences.video import demuxing
from feedline.imaging.sequences.video.bitstream import BYTES_AFTER, Syntax
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import Numbers, Track


class Packet(NamedTuple):
    number: int
    data: bytes
    """It may go on beyond `size`."""
    size: int
    is_sound: bool
    is_disposable: bool


def packets_in(
    file: File, track: Track, offsets: Numbers, sizes: Numbers, span: range, time: float
) -> Generator[Packet, None, None]:
    """`time` is about when the first of them is shown."""
    syntax = Syntax.of(track.codec, track.extradata_at(span.start))
    with contextlib.closing(demuxing.fetched(file, offsets, sizes, span.start, time)) as demuxed:
        for number in span:
            if number in track.changes:
                syntax = Syntax.of(track.codec, track.extradata_at(number))
            if not 0 < abs(size := int(sizes[number])) <= MAX_FILE_BYTES:
                data, is_whole = b"", False
            elif track.is_contiguous:
                data = file.read(int(offsets[number]), abs(size) + BYTES_AFTER)
                is_whole = 0 < size <= len(data)
            else:
                data = next(demuxed, b"")
                is_whole = size == len(data)
            is_disposable = size > 0 and is_whole and syntax.is_disposable(data, size)
            yield Packet(number, data, size, is_whole and not syntax.is_zeroed(data, size), is_disposable)
