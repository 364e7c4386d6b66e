"""What it takes to decode any frame of a video without its container: the codec's settings and a table of packets."""

import bisect
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample

Numbers = NDArray[Any]
MAX_REORDERING = 16
"""No codec holds back more frames than this."""
UNSPECIFIED_MATRIX = 2
_OVERHEAD_BYTES = 2000


class Track(NamedTuple):
    codec: str
    """The name of FFmpeg's decoder."""
    width: int
    height: int
    extradata: tuple[bytes, ...]
    changes: tuple[int, ...] = (0,)
    """The packet from which each `extradata` applies."""
    matrix: int = UNSPECIFIED_MATRIX
    colour_range: int = 0
    """The container's colour tags, in FFmpeg's numbers. Those in the bitstream override them."""
    rotation: int = 0
    """Quarter turns, anticlockwise."""
    tag: str = ""
    pixel_format: str = ""
    bits: int = 0
    """These three matter only to older codecs."""
    is_contiguous: bool = True
    """Whether each packet is one run of bytes in the file. Otherwise its offset is only a place to seek to, or -1."""

    def extradata_at(self, packet: int) -> bytes:
        return self.extradata[bisect.bisect(self.changes, packet) - 1]


class Packets(NamedTuple):
    """A track's packets, in decode order."""

    offsets: Numbers
    sizes: Numbers
    """It is 0 for a packet that the file has lost, and negated for one that is known to be damaged."""
    is_key: Numbers
    is_hidden: Numbers
    """Whether an edit list leaves out the packet's frame."""


class Index(NamedTuple):
    track: Track
    delay: int
    """How many frames the decoder must hold back to restore their order."""
    offsets: Numbers
    sizes: Numbers
    ranks: Numbers
    """For each packet, where its frame comes in the decoder's output, hidden frames included. -1 if it gives none."""
    packets: Numbers
    times: NDArray[np.float64]
    """For each frame, its packet and its presentation time in seconds."""
    group_starts: Numbers
    keys: Numbers
    """For each group, its first frame and the packet at which decoding starts."""

    @property
    def nbytes(self) -> int:
        arrays = {id(each): each.nbytes for each in self[2:]}
        return sum(arrays.values()) + sum(map(len, self.track.extradata)) + _OVERHEAD_BYTES


def index_of(track: Track, packets: Packets, order: Numbers | None, times: NDArray[np.float64]) -> Index:
    """`order` has the packets that give a frame, in the decoder's output order, or is None if that is all of them as
    they come. `times` has the time of each of those frames that is not hidden.
    """
    if not len(times):
        raise BadSample("has no frames: it is cut short, or none was written")
    counting = np.arange(len(packets.sizes), dtype=np.int32)
    keys = np.flatnonzero(packets.is_key)
    if order is None:
        order, ranks, starts, delay = counting, counting, keys, 0
    else:
        order, ranks = order.astype(np.int32), np.full_like(counting, -1)
        ranks[order] = counting[: len(order)]
        keys = keys[ranks[keys] >= 0]
        keys = keys[ranks[keys] == np.maximum.accumulate(ranks[keys])]
        starts, given = ranks[keys], ranks[ranks >= 0]
        delay = min(int((counting[: len(given)] - given).max()), MAX_REORDERING)
    if len(times) < len(order):
        shown = np.flatnonzero(~packets.is_hidden[order])
        order, starts = order[shown], shown.searchsorted(starts)
        has_frames = np.diff(starts, append=len(shown)) > 0
        keys, starts = keys[has_frames], starts[has_frames]
    if not len(starts) or starts[0]:
        keys, starts = np.append(0, keys), np.append(0, starts)
    groups = starts.astype(np.int32), keys.astype(np.int32)
    return Index(track, delay, packets.offsets, packets.sizes, ranks, order, times, *groups)


def may_hide_reordering(is_key: Numbers) -> bool:
    """Whether some group is long enough to have B-frames, though the timestamps show none."""
    return bool((~is_key[1:] & ~is_key[:-1]).any())


def usual_step(times: NDArray[np.float64]) -> float:
    """The usual time between two of these frames, or 0 if there is none."""
    steps = np.diff(np.sort(times[~np.isnan(times)]))
    if not len(steps := np.sort(steps[steps > 0])):
        return 0.0
    median = steps[(len(steps) - 1) // 2]
    return float(steps[abs(steps - median) < median / 4].mean())  # The mean undoes rounding to milliseconds.
