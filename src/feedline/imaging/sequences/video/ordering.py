"""Finds which packets give frames, and in which order: from their timestamps if possible, or else by decoding all."""

import av
import numpy as np

from feedline.imaging.sequences.video import bitstream, h264
from feedline.imaging.sequences.video.breaks import Tick
from feedline.imaging.sequences.video.codec import Codec, options_for
from feedline.imaging.sequences.video.demuxing import TRANSPORTS, Listing
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import (
    MAX_REORDERING,
    Index,
    Packets,
    index_of,
    may_hide_reordering,
    usual_step,
)
from feedline.imaging.sequences.video.losses import Times
from feedline.imaging.sequences.video.packets import packets_in

_TIMED_CONTAINERS = ("mov", "matroska", "mpegts", "flv", "ivf")
_A_FRAME_TO_A_PACKET = ("h264", "hevc", "vp9", "libdav1d", "mpeg4")


def by_timestamps(listing: Listing, packets: Packets, times: Times) -> Index | None:
    """Returns None unless each packet surely gives one frame, in the order of the timestamps."""
    track, is_there = listing.track, packets.sizes != 0
    own = times[is_there]
    if not len(own) or np.isnan(own).any():
        return None
    if not av.Codec(track.codec, "r").intra_only and (
        listing.container not in _TIMED_CONTAINERS
        or track.codec not in _A_FRAME_TO_A_PACKET
        or (track.codec == "h264" and any(h264.order_of(each).may_have_fields for each in track.extradata))
        or (track.codec == "mpeg4" and abs(packets.sizes[is_there]).min() <= bitstream.LONGEST_UNCODED_FRAME)
        or (listing.delay and (np.diff(own) > 0).all() and may_hide_reordering(packets.is_key))
        or not packets.is_key[0]
        or (own[~packets.is_hidden[is_there]] < own[0]).any()  # The decoder may drop frames before the first key frame.
    ):
        return None
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    if (np.diff(times[order]) <= 0).any() or not _is_nearly_sorted(own):
        return None
    return index_of(track, packets, order, times[order[~packets.is_hidden[order]]])


def _is_nearly_sorted(times: Times) -> bool:
    """Whether B-frames can explain the disorder, unlike a clock that starts again."""
    return bool((np.argsort(times, kind="stable") - np.arange(len(times))).max(initial=0) < MAX_REORDERING)


def by_decoding(file: File, listing: Listing, packets: Packets, times: Times, tick: Tick) -> Index:
    order, lost, faults = _outputs(file, listing, packets, times, tick)
    sizes = packets.sizes.copy()
    for number in faults & lost.keys():
        # A frame that was held back at the time may belong before or after the lost one, so its number is in doubt.
        held = [each for each in order[lost[number] :][:MAX_REORDERING] if each < number]
        sizes[held] = -abs(sizes[held])
    merged = np.insert(np.array(order, np.int64), [*lost.values()], [*lost])
    merged = merged[np.sort(np.unique(merged, return_index=True)[1])]
    shown = times[merged[~packets.is_hidden[merged]]]
    return index_of(listing.track, packets._replace(sizes=sizes), merged, _rising(shown))


def _outputs(
    file: File, listing: Listing, packets: Packets, times: Times, tick: Tick
) -> tuple[list[int], dict[int, int], set[int]]:
    """Returns the packets that give frames, in order; where among them each lost frame belongs; and the packets that
    cannot be decoded. A packet that gives no frame has lost it if it is near one of those, or later in its group.
    """
    order, places, faults = list[int](), dict[int, int](), set[int]()
    codec, doubted_until = Codec(listing.track, listing.delay, options_for(listing.track, file, packets.offsets)), 0
    keys = np.append(np.flatnonzero(packets.is_key), len(times))
    # A broadcast may start within a group, and any video at an open GOP. The first packets then lack their references.
    first = keys[0] if listing.container in TRANSPORTS else 0
    counts = (np.arange(len(times)) >= first) & ~(times < np.append(times, np.nan)[first])
    is_frame = counts & ((packets.sizes != 0) | ~np.isnan(times))
    for number, data, size, is_sound, _ in packets_in(
        file, listing.track, packets.offsets, packets.sizes, range(len(times)), 0
    ):
        tick()
        frames = codec.decode(number, data, size) if is_sound else None
        if frames is None and counts[number]:
            faults.add(number)
            doubted_until = keys[keys.searchsorted(number, "right")] + MAX_REORDERING
            for earlier in range(max(0, number - MAX_REORDERING), number):
                places.setdefault(earlier, len(order))
        if number < doubted_until:
            places[number] = len(order)
        order += [frame.pts for frame in frames or () if frame.pts is not None]
    order += [frame.pts for frame in codec.drain() if frame.pts is not None]
    given = set(order)
    return order, {each: places[each] for each in places if is_frame[each] and each not in given}, faults


def _rising(times: Times) -> Times:
    """Sorts times that B-frames have mixed up. Where one is missing or the clock jumps back, takes the usual step."""
    if not len(times) or (_is_nearly_sorted(times) and (np.diff(np.sort(times)) > 0).all() and not np.isnan(times[0])):
        return np.sort(times)
    step, known = usual_step(times) or 1 / 25, np.flatnonzero(~np.isnan(times))
    steps = np.diff(times)
    first = times[known[0]] - known[0] * step if len(known) else 0.0
    return np.cumsum(np.append(first, np.where(steps > 0, steps, step)))
