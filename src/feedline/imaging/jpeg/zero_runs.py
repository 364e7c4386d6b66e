"""Finding JPEGs in which zeros have replaced data, as after a power cut, a failed copy or an unfinished download.

Zeros are valid Huffman codes, so a decoder turns them into grey or green rows, often without a complaint. But whole
files have runs of zeros too: some cameras pad with them, and with optimized tables they can stand for a flat area.
"""

import re
from collections.abc import Callable

from feedline.imaging.headers import JpegHeader

_RUN = bytes(64)
# The first two bytes of a run may still be the end of the data before it.
_RUNS = re.compile(rb"(?<=\0\0)\0{%d,}" % (len(_RUN) - 2))
_END, _START_OF_SCAN, _FILLER = b"\xff\xd9", b"\xff\xda", b"\x55"
_SEQUENTIAL_FRAMES, _HUFFMAN, _END_OF_BLOCK = (0xC0, 0xC1), 0xC4, 0
_LOST_ITS_PLACE = re.compile(r"\d{3,} extraneous bytes before marker 0x(?!d9)|instead of RST|bad Huffman code")

SamePixels = Callable[[bytes, bytes], bool]
"""Whether two files decode alike."""


def are_damage(data: bytes, header: JpegHeader, same_pixels: SamePixels, complaint: str = "") -> bool:
    """Ask before decoding, and again with libjpeg's `complaint` if there is one. Most files take microseconds."""
    start = data.find(_RUN, header.length)
    if start < 0 or data.find(_END, header.length, start) >= 0:
        return False
    head, body = data[: header.length], data[header.length :].partition(_END)[0]

    def is_unread(changed_body: bytes) -> bool:
        return same_pixels(head + body + _END, head + changed_body + _END)

    if not _can_be_flat(data, header):
        return not complaint and not is_unread(_without_runs(body))
    if not complaint:  # A flat area's zeros are used up exactly, and those of damage give too many blocks.
        return False
    if body.endswith(_RUN):  # If they are only padding, that explains the complaint, whatever flat areas come before.
        suspect = len(body.rstrip(b"\0"))
    elif _LOST_ITS_PLACE.search(complaint):
        suspect = 0
    else:  # Data that is left over at the end says nothing against the scans before the last.
        suspect = max(0, body.rfind(_START_OF_SCAN))
    # libjpeg reports only its first complaint, which may be about something else.
    ends_early = _LOST_ITS_PLACE.search(complaint) or is_unread(body[: -len(_RUN)] + _FILLER * len(_RUN))
    return bool(ends_early) and not is_unread(body[:suspect] + _without_runs(body[suspect:]))


def _without_runs(body: bytes) -> bytes:
    return _RUNS.sub(lambda run: _FILLER * len(run[0]), body)


def _can_be_flat(data: bytes, header: JpegHeader) -> bool:
    """Whether an encoder could have written such a run.

    Zero bits are the first code of each table. Unless the luma's first code ends a block, they stand for one
    coefficient repeated all through block after block, which no picture has.
    """
    scan = data[slice(*header.segments[-1][1:])]
    is_one_scan = scan[:1] == bytes([header.components]) and len(scan) > 2
    if not (is_one_scan and any(marker in _SEQUENTIAL_FRAMES for marker, _, _ in header.segments)):
        return True
    first_symbols = {}
    for marker, at, end in header.segments:
        while marker == _HUFFMAN and at + 17 < end:
            first_symbols[data[at]], at = data[at + 17], at + 17 + sum(data[at + 1 : at + 17])
    # With no table, the standard's is meant, whose first code is a coefficient.
    return first_symbols.get(0x10 | scan[2] & 15) == _END_OF_BLOCK
