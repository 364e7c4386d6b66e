"""Finds where a container's structure is cut or overwritten. FFmpeg skips such places without a word.

Each walker starts where the structure is known to be sound, and returns the position of the next break, if any.
"""

import re
from collections.abc import Callable

import numpy as np

from feedline.imaging.sequences.video import mp4
from feedline.imaging.sequences.video.demuxing import TRANSPORTS, Listing
from feedline.imaging.sequences.video.file import File

Tick = Callable[[], None]
_SEGMENT, _CLUSTER, _TRACKS, _TRACK_NUMBER = 0x18538067, 0x1F43B675, 0x1654AE6B, 0xD7
_MATROSKA_PARENTS = (_SEGMENT, _CLUSTER, _TRACKS, 0xA0, 0xAE)  # The last are BlockGroup and TrackEntry.
_BLOCKS = (0xA1, 0xA3)
_AMONG_BLOCKS = {0xE7, 0x5854, 0xA7, 0xAB, 0xAF, 0xA2, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x75A2, 0x8E, 0xEC, 0xBF}
_AMONG_CLUSTERS = {0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367}
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_PROGRAM_CODE = re.compile(rb"\x00\x00\x01[\xb9-\xff]")
_SYNC_BYTE = 0x47


def breaks_in(file: File, listing: Listing, tick: Tick) -> list[int]:
    """Returns rising positions in the file. After each, the search goes on from the next packet that was demuxed."""
    offsets, sizes = listing.packets[:2]
    walkers = {"avi": _in_riff, "mov": _in_fragments, "mpeg": _in_program_stream, "mpegts": _in_transport_stream}
    walk = _Matroska(file, listing) if listing.container == "matroska" else walkers.get(listing.container)
    if walk is None or not len(offsets):
        return []
    is_transport, reached = listing.container in TRANSPORTS, np.maximum.accumulate(offsets)
    breaks, at = [], int(offsets[0]) if is_transport else 0
    while (found := walk(file, at, tick)) is not None:
        breaks.append(found)
        after = reached.searchsorted(max(found, at), "right")
        if after == len(offsets) or not (
            is_transport or (listing.container, listing.track.is_contiguous) == ("matroska", True)
        ):
            break
        at = int(offsets[after]) + (0 if is_transport else int(sizes[after]))
    return breaks


def _width(first_byte: int) -> int:
    """The length of an EBML number. It is 9 if this cannot start one."""
    return 9 - first_byte.bit_length()


class _Matroska:
    def __init__(self, file: File, listing: Listing) -> None:
        self._offsets, self._end = np.sort(listing.packets.offsets), file.size
        self._tracks: set[int] = set()
        self._video: int | None = None
        self._is_in_media = False

    def __call__(self, file: File, at: int, tick: Tick) -> int | None:
        while at < self._end:
            tick()
            header = file.read(at, 20).ljust(20, b"\0")
            name_ends = _width(header[0])
            size_ends = name_ends + _width(header[name_ends])
            if name_ends > 4 or size_ends - name_ends > 8:
                return at
            name, unknown = int.from_bytes(header[:name_ends]), (1 << 7 * (size_ends - name_ends)) - 1
            size, start = int.from_bytes(header[name_ends:size_ends]) & unknown, at + size_ends
            if name == _SEGMENT and size not in (0, unknown):
                self._end = start + size
            if name in (_CLUSTER, _TRACKS):
                self._is_in_media = name == _CLUSTER
            if name in _MATROSKA_PARENTS:
                size = 0
            elif name == _TRACK_NUMBER and not self._is_in_media:
                self._tracks.add(int.from_bytes(header[size_ends:][:size]))
            elif name in _BLOCKS and self._is_in_media:
                if start + size > file.size or not self._was_demuxed(header[size_ends:], start, start + size):
                    return start
            elif name in _AMONG_CLUSTERS and start + size > file.size:
                return None  # Only what follows the media is cut.
            elif self._is_in_media and name not in _AMONG_BLOCKS and name not in _AMONG_CLUSTERS:
                return at
            at = start + size
        return None

    def _was_demuxed(self, block: bytes, start: int, end: int) -> bool:
        """Also true of an empty block, and of one of another track."""
        width = _width(block[0])
        track = int.from_bytes(block[:width]) & (1 << 7 * width) - 1
        after = self._offsets.searchsorted(start)
        if after < len(self._offsets) and self._offsets[after] < end:
            self._video = self._video or track
            return track == self._video
        is_known = track in self._tracks or not self._tracks
        return is_known and (track != self._video or end - start <= width + 3)


def _in_riff(file: File, at: int, tick: Tick) -> int | None:
    end = 12
    while at < end or file.read(at, 4) == b"RIFF":
        tick()
        header = file.read(at, 12)
        size = int.from_bytes(header[4:8], "little")
        if header[:4] == b"RIFF":
            end = file.size if size in (0, 2**32 - 1) else at + 8 + size
        if header[:4] == b"RIFF" or (header[:4] == b"LIST" and header[8:] in (b"movi", b"rec ")):
            at += 12
        elif not _CHUNK_NAME.match(header):
            return at
        elif at + 8 + size > file.size:
            return at + 4
        else:
            at += 8 + size + size % 2
    return None


def _in_fragments(file: File, at: int, tick: Tick) -> int | None:
    """An MP4 without fragments has no structure around its packets."""
    is_fragmented = False
    for kind, start, end in mp4.top_boxes(file):
        tick()
        if kind == b"mfra":  # It comes last.
            return None
        is_fragmented |= kind == b"moof"
        at = start if kind == b"moof" and end > file.size else end
    return min(at, file.size) if is_fragmented and at != file.size else None


def _in_program_stream(file: File, at: int, tick: Tick) -> int | None:
    """Discs leave a few bytes between packs."""
    while len(window := file.read(at, 256)) == 256:
        tick()
        if not (found := _PROGRAM_CODE.search(window, 0, 240)):
            return at
        header = window[found.start() :]
        at += found.start()
        if header[3] == 0xBA:
            at += 14 + (header[13] & 7) if header[4] >> 6 == 1 else 12
        else:
            at += 4 if header[3] == 0xB9 else 6 + int.from_bytes(header[4:6])
    return None


def _in_transport_stream(file: File, at: int, tick: Tick) -> int | None:
    """Its units have 188 bytes, or 4 more before each, or 16 more after."""
    window = file.read(at, 1024)
    layouts = [(188, 0), (192, 0), (192, 4), (204, 0)]
    stride, phase = next((each for each in layouts if set(window[each[1] :: each[0]]) == {_SYNC_BYTE}), layouts[0])
    while window := file.read(at, 4096 * stride):
        tick()
        if len(wrong := np.flatnonzero(np.frombuffer(window, np.uint8)[phase::stride] != _SYNC_BYTE)):
            return at + stride * int(wrong[0]) - 1
        at += len(window)
    return None
