"""Indexes an ordinary MP4 or QuickTime file from its sample tables, without reading its media.

FFmpeg repairs and reinterprets unusual tables in many ways. So anything unusual is left to it, and for the rest the
result is the same as FFmpeg's.
"""

import struct
from collections.abc import Iterator

import numpy as np

from feedline.core.files import MAX_FILE_BYTES
from feedline.imaging.sequences.video import bitstream, codec, h264
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import (
    MAX_REORDERING,
    UNSPECIFIED_MATRIX,
    Index,
    Numbers,
    Packets,
    Track,
    index_of,
    may_hide_reordering,
)

Boxes = dict[bytes, memoryview]
_CODECS = {
    b"avc1": ("h264", b"avcC"),
    b"hev1": ("hevc", b"hvcC"),
    b"hvc1": ("hevc", b"hvcC"),
    b"av01": ("libdav1d", b"av1C"),
    b"vp09": ("vp9", b"vpcC"),
    b"mp4v": ("mpeg4", b"esds"),
}
_ONE = 1 << 16
_ROTATIONS = {(_ONE, 0, 0, _ONE): 0, (0, -_ONE, _ONE, 0): 1, (-_ONE, 0, 0, -_ONE): 2, (0, _ONE, -_ONE, 0): 3}
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_MPEG4_VISUAL, _SIMPLE_PROFILES = 0x20, range(1, 10)


class _Unusual(Exception):
    pass


def plain_index(file: File) -> Index | None:
    """Returns None for any other kind of file."""
    try:
        start, end = next((start, end) for kind, start, end in top_boxes(file) if kind == b"moov")
        _require(end <= file.size and end - start <= MAX_FILE_BYTES)
        return _index(memoryview(file.read(start, end - start)))
    except (_Unusual, StopIteration, LookupError, ValueError, struct.error):
        return None


def top_boxes(file: File, at: int = 0) -> Iterator[tuple[bytes, int, int]]:
    """Yields each box's kind and the span of its content, up to the first thing that is no box."""
    while len(header := file.read(at, 16)) >= 8 and header[4:8].isalnum() and (at or header[4:8] in _FIRST_BOXES):
        size, start = int.from_bytes(header[:4]) or file.size - at, at + 8
        if size == 1:
            size, start = int.from_bytes(header[8:]), at + 16
        if at + size < start:
            return
        yield header[4:8], start, (at := at + size)


def _require(condition: object) -> None:
    if not condition:
        raise _Unusual


def _children(box: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    at = 0
    while at + 8 <= len(box):
        size, kind = struct.unpack_from(">I4s", box, at)
        _require(8 <= size <= len(box) - at)
        yield kind, box[at + 8 : at + size]
        at += size


def _table(box: memoryview, columns: int = 1, kind: str = ">u4", at: int = 4) -> Numbers:
    count = int.from_bytes(box[at : at + 4])
    return np.frombuffer(box, kind, count * columns, at + 4).reshape(count, columns).T


def _timescale(header: memoryview) -> int:
    _require(scale := struct.unpack_from(">i", header, 20 if header[0] else 12)[0])
    return int(scale)


def _rotation(header: memoryview, at: int) -> int:
    a, b, _, c, d = struct.unpack_from(">5i", header, at + 12 * header[0])
    return _ROTATIONS[a, b, c, d]


def _index(moov: memoryview) -> Index:
    movie = dict(children := list(_children(moov)))
    _require(b"mvex" not in movie and not _rotation(movie[b"mvhd"], 36))
    tracks = [dict(_children(box)) for kind, box in children if kind == b"trak"]
    tracks = [boxes | dict(_children(boxes[b"mdia"])) for boxes in tracks]
    (boxes,) = [boxes for boxes in tracks if bytes(boxes[b"hdlr"][8:12]) == b"vide"]
    tables = dict(_children(dict(_children(boxes[b"minf"]))[b"stbl"]))
    track, packets = _track(tables[b"stsd"], _rotation(boxes[b"tkhd"], 40)), _packets(tables)
    ticks, order, scale = _ticks(tables, len(packets.sizes)), None, _timescale(boxes[b"mdhd"])
    if b"ctts" in tables and (ticks[1:] <= ticks[:-1]).any():
        order = np.argsort(ticks, kind="stable")
        ticks = ticks[order]
        _require(order[0] == 0 and (ticks[1:] > ticks[:-1]).all())
    if b"edts" in boxes:
        ticks += _shift(dict(_children(boxes[b"edts"]))[b"elst"], ticks, scale, _timescale(movie[b"mvhd"]))
    index = index_of(track, packets, order, ticks / scale)
    _require(packets.is_key[0] and index.delay < MAX_REORDERING)
    _require(track.codec != "h264" or not h264.order_of(track.extradata[0]).may_have_fields)
    _require(track.codec != "mpeg4" or packets.sizes.min() > bitstream.LONGEST_UNCODED_FRAME)
    _require(index.delay or not (_may_reorder(track) and may_hide_reordering(packets.is_key)))
    return index


def _may_reorder(track: Track) -> bool:
    extradata = track.extradata[0]
    if track.codec == "mpeg4":
        return not extradata.startswith(b"\0\0\1\xb0") or extradata[4] not in _SIMPLE_PROFILES
    if track.codec == "hevc":
        return codec.reorders_hevc(extradata)
    return track.codec == "h264" and h264.order_of(extradata).may_reorder


def _track(descriptions: memoryview, rotation: int) -> Track:
    ((tag, entry),) = _children(descriptions[8:])
    (name, settings), boxes = _CODECS[tag], dict(_children(entry[78:]))
    extradata, colours = bytes(boxes[settings]), bytes(boxes.get(b"colr", b""))
    matrix, colour_range = UNSPECIFIED_MATRIX, 0
    if name == "vp9":
        matrix, colour_range, extradata = extradata[9], 1 + (extradata[6] & 1), b""
    elif name == "mpeg4":
        extradata = _mpeg4_headers(extradata)
    if colours[:4] in (b"nclx", b"nclc"):
        matrix = int.from_bytes(colours[8:10])
        colour_range = 1 + (colours[10] >> 7) if colours[:4] == b"nclx" else colour_range
    _require(colours[:4] in (b"", b"nclx", b"nclc"))  # An ICC profile may come with a second box of this kind.
    width, height = struct.unpack_from(">HH", entry, 24)
    return Track(name, width, height, (extradata,), (0,), matrix, colour_range, rotation, tag.decode())


def _mpeg4_headers(esds: bytes) -> bytes:
    """Descends through the descriptors of the stream and of its decoder."""
    at = 4
    for tag, skipped in ((3, 3), (4, 13), (5, 0)):
        _require(esds[at] == tag)
        at, length = at + 1, 0
        while esds[at] & 128:
            at, length = at + 1, length << 7 | esds[at] & 127
        at, length = at + 1, length << 7 | esds[at]
        _require(tag != 4 or esds[at] == _MPEG4_VISUAL)
        at += skipped
    return esds[at : at + length]


def _packets(tables: Boxes) -> Packets:
    _require(not any(tables[b"stsz"][4:8]))
    sizes = _table(tables[b"stsz"], at=8)[0].astype(np.int32)
    _require(sizes.min() > 0)
    chunks = (_table(tables[b"stco"]) if b"stco" in tables else _table(tables[b"co64"], kind=">i8"))[0]
    firsts, counts, _ = _table(tables[b"stsc"], 3).astype(np.int64)
    repeats = np.append(firsts[1:], len(chunks) + 1) - firsts
    _require(firsts[0] == 1 and repeats.min() > 0 and counts.min() > 0 and counts @ repeats == len(sizes))
    counts = counts.repeat(repeats)
    before = sizes.cumsum(dtype=np.int64) - sizes
    offsets = before + (chunks - before[counts.cumsum() - counts]).repeat(counts)
    is_key = np.full(len(sizes), b"stss" not in tables)
    if b"stss" in tables:
        is_key[_table(tables[b"stss"])[0].astype(np.intp) - 1] = True
    return Packets(offsets, sizes, is_key, np.zeros(len(sizes), bool))


def _runs(box: memoryview, count: int) -> Numbers:
    lengths, values = _table(box, 2, ">i4").astype(np.int64)
    _require(lengths.sum() == count and values.min() >= 0)
    return np.asarray(values.repeat(lengths))


def _ticks(tables: Boxes, count: int) -> Numbers:
    """Each packet's presentation time, before any edit."""
    durations = _runs(tables[b"stts"], count)
    _require(durations[:-1].all())
    ticks: Numbers = durations.cumsum() - durations
    return ticks + _runs(tables[b"ctts"], count) if b"ctts" in tables else ticks


def _shift(edits: memoryview, ticks: Numbers, scale: int, movie_scale: int) -> int:
    """What an edit list adds to the times, if it shows all frames, perhaps after a pause."""
    *pauses, (duration, start, rate) = struct.iter_unpack(">qqi" if edits[0] else ">Iii", edits[8:])
    _require(rate == _ONE and [each[1] for each in pauses] in ([], [-1]))
    pause, duration = (
        (each * scale + movie_scale // 2) // movie_scale for each in (sum(p[0] for p in pauses), duration)
    )
    _require(start == ticks[0] and ticks[-1] < start + duration and 0 <= pause < 2**62)
    return int(pause - start)
