"""FFmpeg's demuxers: they list the packets of any container, and fetch those that are not contiguous in the file."""

import array
import contextlib
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample, FeedlineError
from feedline.core.files import LFS_POINTER
from feedline.imaging.opencv import MAX_PIXELS
from feedline.imaging.raster import check_size
from feedline.imaging.sequences.video import mp4
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import Numbers, Packets, Track
from feedline.storage import waiting

TRANSPORTS = ("mpeg", "mpegts")
"""The containers that cut packets into pieces, and have no header with a length."""
# Playlists are left out, since they would have FFmpeg open other files and URLs.
_FORMATS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,ivf,mpegvideo,m4v,h264,hevc"
_OPTIONS = {"format_whitelist": _FORMATS, "threads": "1", "max_pixels": str(MAX_PIXELS)}
_SELF_DESCRIBING = ("h264", "hevc", "vp9", "libdav1d", "mpeg4")
_LONGEST_HEADER, _PACKETS_FOR_THE_ROTATION = 32, 300
_UNSUPPORTED = {"encryption_info": "is encrypted", "palette": "has a palette"}
_UNREADABLE = "is cut short or damaged, or is not a video in a supported container"
_REMEDY = "Convert it, as with: ffmpeg -i INPUT OUTPUT.mp4"


class Listing(NamedTuple):
    container: str
    track: Track
    packets: Packets
    times: NDArray[np.float64]
    """Each packet's presentation time in seconds, or NaN."""
    is_flagged: Numbers
    """Whether the demuxer has found each packet incomplete."""
    delay: int
    """How many frames the decoder holds back."""
    declared_end: float
    """When the video ends according to its header, or NaN."""
    entries: tuple[Packets, NDArray[np.float64]] | None
    """The packets and times in an AVI's own index."""
    lacks_entries: bool
    """Whether an MP4's tables have more packets than the file."""


class _Reader:
    """The file as PyAV wants it. An error must not pass through FFmpeg, which would take it for the end of the file."""

    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0
        self.error: FeedlineError | None = None

    def read(self, length: int) -> bytes:
        try:
            data = b"" if self.error else self._file.read(self._at, length)
        except FeedlineError as error:
            self.error, data = error, b""
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = min(max(0, offset + (0, self._at, self._file.size)[whence]), 2**62)
        return self._at

    def tell(self) -> int:
        return self._at

    def check(self) -> None:
        if self.error:
            raise self.error


@contextlib.contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Any, Iterator[Any]]]:
    """Gives the container, its video stream, and that one's packets up to the first that cannot be demuxed."""
    reader = _Reader(file)
    try:
        container = av.open(reader, "r", options=_OPTIONS, metadata_errors="ignore")
    except av.FFmpegError:
        reader.check()
        raise BadSample(evident_fault(file) or _UNREADABLE) from None

    def packets() -> Iterator[Any]:
        with contextlib.suppress(av.FFmpegError, IndexError):
            for packet in container.demux(stream):
                reader.check()
                if packet.size:
                    yield packet
        reader.check()

    with container:
        reader.check()
        streams = [each for each in container.streams.video if not each.disposition & each.disposition.attached_pic]
        if not streams:
            raise BadSample("has no video stream")
        stream = streams[0]
        yield container, stream, packets()


def evident_fault(file: File) -> str:
    """Why the file is no video, if that shows without a demuxer. Otherwise it is empty."""
    if not file.size:
        return "is empty"
    if file.read(0, len(LFS_POINTER)) == LFS_POINTER:
        return 'is a Git LFS pointer, and not the video itself. Run "git lfs pull" in its repository'
    if (kinds := [kind for kind, _, _ in mp4.top_boxes(file)]) and b"mdat" in kinds and b"moov" not in kinds:
        return "is cut short or damaged: it lacks the index of its frames (the moov box), which is often written last"
    return ""


def listing_of(file: File, tick: Callable[[], None]) -> Listing:
    """Reads the whole file, but decodes only its start."""
    with _opened(file) as (container, stream, packets):
        if (context := stream.codec_context) is None:
            raise BadSample(f"is a video in a codec that is not supported. {_REMEDY}")
        check_size(context.height, context.width)
        name, track, delay = container.format.name.partition(",")[0], _track(context), context.reorder_depth
        context.thread_count, context.options = 1, {"max_pixels": str(MAX_PIXELS)}
        rotation = None if name in ("mov", "matroska") else 0
        rows, shift = array.array("d"), 0
        for number, packet in enumerate(packets):
            if not number % 256:
                tick()
            if rotation is None and number < _PACKETS_FOR_THE_ROTATION:
                rotation = _rotation(packet)
            track = _with_side_data(track, number, packet)
            position = -1 if packet.pos is None else packet.pos
            if shift >= 0:
                shift = -1 if name in TRANSPORTS else _shift(file, position, bytes(packet), shift)
            time = packet.dts if name == "avi" else packet.pts
            flags = packet.is_keyframe, packet.is_discard, packet.is_corrupt
            rows.extend((position, shift, packet.size, math.nan if time is None else time, *flags))
        positions, shifts, sizes, ticks, is_key, is_hidden, is_flagged = np.array(rows).reshape(-1, 7).T
        if rotation is None:
            rotation = _rotation(None, context)
        offsets = (positions + shifts if shift >= 0 else positions).astype(np.int64)
        return Listing(
            name,
            track._replace(rotation=rotation or 0, is_contiguous=shift >= 0),
            Packets(offsets, sizes.astype(np.int32), is_key > 0, is_hidden > 0),
            _seconds(ticks, stream),
            is_flagged > 0,
            delay,
            _declared_end(name, container, stream),
            _entries(stream) if name == "avi" else None,
            name == "mov" and _lacks_entries(stream, positions),
        )


def _seconds(ticks: Any, stream: Any) -> Any:
    return ticks * stream.time_base.numerator / stream.time_base.denominator


def _track(context: Any) -> Track:
    colours = context.colorspace, context.color_range
    track = Track(context.name, context.width, context.height, (context.extradata or b"",), (0,), *colours)
    with contextlib.suppress(UnicodeError):
        track = track._replace(tag=context.codec_tag if len(context.codec_tag) == 4 else "")
    if context.name in _SELF_DESCRIBING:
        return track
    return track._replace(pixel_format=context.pix_fmt or "", bits=context.bits_per_coded_sample)


def _rotation(packet: Any, context: Any = None) -> int | None:
    """PyAV shows a stream's display matrix only on its frames."""
    with contextlib.suppress(av.FFmpegError):
        for frame in (context or packet.stream.codec_context).decode(packet):
            return int(round(frame.rotation / 90) % 4) if abs(frame.rotation) <= 180 else 0
    return None


def _with_side_data(track: Track, number: int, packet: Any) -> Track:
    for side in packet.iter_sidedata():
        if side.data_type in _UNSUPPORTED:
            raise BadSample(f"{_UNSUPPORTED[side.data_type]}, which is not supported. {_REMEDY}")
        if side.data_type == "new_extradata" and bytes(side) != track.extradata[-1]:
            return track._replace(extradata=(*track.extradata, bytes(side)), changes=(*track.changes, number))
    return track


def _shift(file: File, position: int, data: bytes, likely: int) -> int:
    """How far after its reported position a packet's bytes are, or -1 if they are not there in one piece."""
    around = file.read(position, _LONGEST_HEADER + len(data))
    return likely if around.startswith(data, likely) else around.find(data)


def _declared_end(name: str, container: Any, stream: Any) -> float:
    if name == "avi":  # A muxer that cannot seek leaves 0 or 2**30 here.
        return float(_seconds(stream.frames, stream)) if 0 < stream.frames < 2**30 else math.nan
    if name == "mov" and stream.duration:
        return float(_seconds((stream.start_time or 0) + stream.duration, stream))
    if name != "matroska":
        return math.nan
    with contextlib.suppress(KeyError, ValueError):
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        return 3600 * hours + 60 * minutes + seconds
    return float(container.duration / av.time_base) if container.duration else math.nan


def _lacks_entries(stream: Any, positions: Numbers) -> bool:
    left = stream.index_entries[len(positions) :]
    return bool(len(positions)) and any(each.size and each.pos > positions[-1] for each in left)


def _entries(stream: Any) -> tuple[Packets, NDArray[np.float64]]:
    rows = [(each.pos + 8, each.size, each.is_keyframe, each.timestamp) for each in stream.index_entries if each.size]
    offsets, sizes, is_key, ticks = np.array(rows, np.int64).reshape(-1, 4).T
    return Packets(offsets, sizes.astype(np.int32), is_key > 0, np.zeros(len(rows), bool)), _seconds(ticks, stream)


def fetched(file: File, offsets: Numbers, sizes: Numbers, first: int, time: float) -> Generator[bytes, None, None]:
    """Yields the packets from this one on, apart from lost ones. `time` is about when it is shown.

    A demuxer may cut its first packet wrongly after a seek. So this seeks to somewhat earlier, and counts from a packet
    whose position and size match the index. It starts again from the beginning if that one does not come.
    """
    placed = np.flatnonzero((offsets[: first + 1] >= 0) & (sizes[: first + 1] != 0))
    for anchor in (*placed[3:][-1:].tolist(), None):
        with _opened(file) as (container, stream, packets):
            if anchor is not None:
                with contextlib.suppress(av.FFmpegError):
                    if container.format.name in TRANSPORTS:
                        container.seek(int(offsets[placed[-4]]), unsupported_byte_offset=True)
                    else:
                        container.seek(int((time - 1) / stream.time_base), stream=stream)
                found = next((each for each in _patiently(packets) if (each.pos or 0) >= offsets[anchor]), None)
                shares_its_position = offsets[placed[-2]] == offsets[anchor]
                if (
                    found is None
                    or shares_its_position
                    or (found.pos, found.size) != (offsets[anchor], abs(sizes[anchor]))
                ):
                    continue
                packets = itertools.chain([found], packets)
            skipped = int(np.count_nonzero(sizes[anchor:first]))
            yield from map(bytes, itertools.islice(_patiently(packets), skipped, None))
            return


def _patiently(packets: Iterator[Any]) -> Iterator[Any]:
    for number, packet in enumerate(packets, 1):
        if not number % 256:
            waiting.sign_of_life()
        yield packet
