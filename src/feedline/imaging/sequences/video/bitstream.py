"""What a packet's bytes show without decoding: whether zeros have replaced a part, and whether others refer to it."""

import re
from collections.abc import Iterator
from typing import NamedTuple, Self

BYTES_AFTER = 8
"""How many of the file's bytes after a packet `is_zeroed` needs."""
LONGEST_UNCODED_FRAME = 19
"""An MPEG-4 packet of up to this many bytes may give no frame, or stand in for one that is packed with another."""
_RUNS = {"h264": 32, "hevc": 32, "mpeg4": 32, "mpeg1video": 32, "mpeg2video": 32, "vp9": 64}
_RUN_IN_A_SLICE = 4
_BLIND_TO_ZEROS = ("hevc", "vp9")
"""The decoders that do not notice zeros at the end of a packet."""
_NOT_ZERO = re.compile(rb"[^\x00]")


class Syntax(NamedTuple):
    codec: str
    length_bytes: int = 0
    """The size of the length before each NAL unit of H.264 or HEVC. It is 0 if there are start codes instead."""
    layers: int = 0
    """The number of HEVC's temporal layers, if known."""

    @classmethod
    def of(cls, codec: str, extradata: bytes) -> Self:
        if codec == "h264" and len(extradata) > 6 and extradata[0] == 1:
            return cls(codec, (extradata[4] & 3) + 1)
        if codec == "hevc" and len(extradata) > 22 and extradata[0] == 1:
            return cls(codec, (extradata[21] & 3) + 1, extradata[21] >> 3 & 7)
        return cls(codec)

    def is_zeroed(self, data: bytes, size: int) -> bool:
        """`data` is a packet of this size, and any bytes that follow it in the file.

        Decoders take zeros for valid data more often than not. But encoders may pad with zeros, before a start code or
        at the end of a packet, so a run at the end counts only if it goes on beyond the packet.
        """
        if not (run := _RUNS.get(self.codec)):
            return False
        if self.codec in _BLIND_TO_ZEROS and len(data) == size + BYTES_AFTER and data.endswith(bytes(2 * BYTES_AFTER)):
            return True
        if self.codec == "vp9":  # It has neither start codes nor padding.
            return data.find(bytes(run), 0, size) >= 0
        if not self.length_bytes:
            return _has_run(data, run, 0, size)
        return bytes(_RUN_IN_A_SLICE) in data and any(
            self._is_slice(data[start]) and _has_run(data, _RUN_IN_A_SLICE, start, end)
            for start, end in self._units(data, size)
        )

    def is_disposable(self, data: bytes, size: int) -> bool:
        """Whether the packet is known to hold only a frame that no other refers to."""
        has_slice, end = False, 0
        for start, end in self._units(data, size):  # noqa: B007
            header = data[start]
            has_slice |= self._is_slice(header)
            if self.codec == "h264":
                if header not in (1, 6, 9, 12):  # A slice with no references to it, an SEI, a delimiter, and filler.
                    return False
            elif header >> 1 not in (35, 38, 39, 40) and (
                header not in range(0, 20, 4) or data[start + 1] != self.layers
            ):
                return False
        return has_slice and end == size

    def _is_slice(self, header: int) -> bool:
        return 1 <= header & 31 <= 5 if self.codec == "h264" else header < 64

    def _units(self, data: bytes, size: int) -> Iterator[tuple[int, int]]:
        end = 0
        while self.length_bytes and (start := end + self.length_bytes) < size:
            end = start + int.from_bytes(data[end:start])
            if not start + 2 <= end <= size:
                return
            yield start, end


def _has_run(data: bytes, length: int, start: int, end: int) -> bool:
    """Whether this many zeros come before something other than a start code."""
    zeros = bytes(length)
    while (at := data.find(zeros, start, end)) >= 0 and (after := _NOT_ZERO.search(data, at, end)):
        if after[0] != b"\1":
            return True
        start = after.end()
    return False
