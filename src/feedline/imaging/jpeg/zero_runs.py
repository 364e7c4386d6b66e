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
_DESYNCHRONIZED = re.compile(r"\d{3,} extraneous bytes before marker 0x(?!d9)|instead of RST|bad Huffman code")

SamePixels = Callable[[bytes, bytes], bool]
"""Whether two files decode alike."""


def are_damage(data: bytes, header: JpegHeader, same_pixels: SamePixels, complaint: str = "") -> bool:
    """Whether zeros have replaced data. For most files this takes microseconds.

    Call it before decoding, and again with libjpeg's `complaint` if there is one.
    """
    start = data.find(_RUN, header.length)
    if start < 0 or data.find(_END, header.length, start) >= 0:
        return False
    head, body = data[: header.length], data[header.length :].partition(_END)[0]

    def is_unread(changed_body: bytes) -> bool:
        return same_pixels(head + body + _END, head + changed_body + _END)

    if not _can_be_flat(data, header):
        return not complaint and not is_unread(_without_runs(body))
    if not complaint:  # A flat area's zeros decode cleanly. Those of damage give too many blocks, and a complaint.
        return False
    if body.endswith(_RUN):  # Trailing padding would explain the complaint, whatever flat areas come before.
        suspect = len(body.rstrip(b"\0"))
    elif _DESYNCHRONIZED.search(complaint):
        suspect = 0
    else:  # Leftover data at the end casts doubt only on the last scan.
        suspect = max(0, body.rfind(_START_OF_SCAN))
    # libjpeg reports only its first complaint, which may be about something else.
    ends_early = _DESYNCHRONIZED.search(complaint) or is_unread(body[: -len(_RUN)] + _FILLER * len(_RUN))
    return bool(ends_early) and not is_unread(body[:suspect] + _without_runs(body[suspect:]))


def _without_runs(body: bytes) -> bytes:
    return _RUNS.sub(lambda run: _FILLER * len(run[0]), body)


def _can_be_flat(data: bytes, header: JpegHeader) -> bool:
    """Whether an encoder could have written a run of zeros for a flat area.

    Zero bits are the first code of each table. Unless the luma's first code is end-of-block, they stand for one
    coefficient that is repeated throughout many blocks, which no real image has.
    """
    scan = data[slice(*header.segments[-1][1:])]
    is_one_scan = scan[:1] == bytes([header.components]) and len(scan) > 2
    if not (is_one_scan and any(marker in _SEQUENTIAL_FRAMES for marker, _, _ in header.segments)):
        return True
    first_symbols = {}
    for marker, at, end in header.segments:
        while marker == _HUFFMAN and at + 17 < end:
            first_symbols[data[at]], at = data[at + 17], at + 17 + sum(data[at + 1 : at + 17])
    # A file with no table uses the standard's, whose first code is a coefficient.
    return first_symbols.get(0x10 | scan[2] & 15) == _END_OF_BLOCK
