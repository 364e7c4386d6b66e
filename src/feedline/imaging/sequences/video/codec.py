"""FFmpeg's decoder for a track, set to report damage."""

import re
from typing import Any

import av

from feedline.imaging.opencv import MAX_PIXELS
from feedline.imaging.sequences.video import old_pyav
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import Numbers, Track
from feedline.imaging.sequences.video.spares import Spares

_STRICT = {"err_detect": "crccheck+explode"}
_OPTIONS = {
    # It flags the frames that it conceals. With "explode", it would fail on valid open GOPs after a seek.
    "h264": {},
    # This checks the padding at the end of each tile, which nearly any change to the tile upsets.
    "libdav1d": _STRICT | {"strict": "strict"},
}
_HIGH_444 = b"\1\xf4"
_spares = Spares()
"""Only for AV1, whose decoder forgets everything when it is flushed. The others keep parameter sets and workarounds."""


class Codec:
    """Takes a track's packets in order, from any one on. Each frame has the number of its packet as its `pts`."""

    def __init__(self, track: Track, delay: int, options: dict[str, str]) -> None:
        self._track, self._delay, self._options = track, delay, options
        self._context: Any = None
        self._is_reusable = track.codec == "libdav1d" and len(track.changes) == 1

    def decode(self, number: int, data: bytes, size: int) -> list[Any] | None:
        """Returns the frames that are ready, or None if the packet cannot be decoded."""
        packet = av.Packet(size)  # Unlike one that wraps our bytes, it has the padding that decoders read into.
        packet.update(memoryview(data)[:size])
        packet.pts = number
        frames = self.drain() if number in self._track.changes else []
        try:
            self._context = self._context or self._new_context(number)
            return [*frames, *self._context.decode(packet)]
        except av.FFmpegError:
            self._is_reusable = False
            return None

    def close(self) -> None:
        context, self._context = self._context, None
        if context and self._is_reusable:
            context.flush_buffers()
            context.colorspace, context.color_range = self._track.matrix, self._track.colour_range
            _spares.give(self._track, context)

    def drain(self) -> list[Any]:
        """Returns the frames that the decoder still holds."""
        context, self._context = self._context, None
        try:
            return list(context.decode(None)) if context else []
        except av.FFmpegError:
            return []

    def _new_context(self, packet: int) -> Any:
        track = self._track
        if self._is_reusable and (spare := _spares.take(track)):
            return spare
        context = av.CodecContext.create(track.codec, "r")
        context.thread_count = 1
        context.width, context.height, context.extradata = track.width, track.height, track.extradata_at(packet) or None
        context.colorspace, context.color_range = track.matrix, track.colour_range
        context.bits_per_coded_sample = track.bits
        if track.tag:
            context.codec_tag = track.tag
        if track.pixel_format:
            context.pix_fmt = track.pixel_format
        context.options = _OPTIONS.get(track.codec, _STRICT) | {"max_pixels": str(MAX_PIXELS)} | self._options
        if not old_pyav.IS_IN_USE:
            context.reorder_depth = self._delay
        elif track.codec == "h264":  # Unless the stream says how many frames to hold back, the most that it may need.
            context.options |= {"strict": "strict"}
        return context


def options_for(track: Track, file: File, offsets: Numbers) -> dict[str, str]:
    """What a decoder learns about the encoder's bugs from the first packets, and so must be told after a seek."""
    if track.codec == "mpeg4" and b"Lavc" in track.extradata[0]:
        return {"bug": "0"}  # Otherwise it takes damage for the bad padding of some other encoders.
    if track.codec == "h264" and track.extradata[0].startswith(_HIGH_444):  # Old x264 got 4:4:4 wrong.
        version = re.search(rb"x264 - core (\d{1,4})", file.read(int(offsets[:1].sum()), 512))
        return {"x264_build": version[1].decode()} if version else {}
    return {}


def reorders_hevc(extradata: bytes) -> bool:
    """Whether these parameter sets allow B-frames."""
    if old_pyav.IS_IN_USE:
        return True
    context = av.CodecContext.create("hevc", "r")
    context.thread_count, context.extradata, context.reorder_depth = 1, extradata, 1
    try:
        context.open()
    except av.FFmpegError:
        return True
    return bool(context.reorder_depth)
