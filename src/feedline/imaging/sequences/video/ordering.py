"""Finds which packets give frames, and in which order: from their timestamps if possible, or else by decoding all."""

import av
import numpy as np

from feedline.imaging.sequences.video import bitstream, h264
from feedline.imaging.sequences.video.breaks import Tick
from feedline.imaging.sequences.video.codec import Codec
from feedline.imaging.sequences.video.demuxing import Listing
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
    """A packet that cannot be decoded counts as a frame, and so does each later one of its group that gives none."""
    order: list[int] = []
    places: dict[int, int] = {}
    """For each packet that may have lost its frame, how many frames came before it was decoded."""
    codec, is_in_doubt = Codec(listing.track, listing.delay, {}), False
    first_key = int(packets.is_key.argmax()) if len(times) else 0
    for packet in packets_in(file, listing.track, packets.offsets, packets.sizes, range(len(times)), 0):
        tick()
        number = packet.number
        frames = codec.decode(number, packet.data, packet.size) if packet.is_sound else None
        is_in_doubt &= not packets.is_key[number]
        # A recording may start within a group, and then its first packets lack their references.
        is_in_doubt |= frames is None and number >= first_key and not times[number] < times[first_key]
        if is_in_doubt and (packet.size or not np.isnan(times[number])):
            places[number] = len(order)
        order += [frame.pts for frame in frames or ()]
    order += [frame.pts for frame in codec.drain()]
    given = set(order)
    lost = {number: place for number, place in places.items() if number not in given}
    sizes = packets.sizes.copy()
    for number, place in lost.items():
        # A frame that was held back at the time may belong before or after the lost one, so its number is in doubt.
        for held in order[place : place + MAX_REORDERING]:
            if held is not None and held < number:
                sizes[held] = -abs(sizes[held])
    merged = np.insert(np.array([-1 if each is None else each for each in order], np.int64), [*lost.values()], [*lost])
    merged = merged[np.sort(np.unique(merged, return_index=True)[1])]
    merged = merged[(merged >= 0) & (merged < len(times))]
    shown = times[merged[~packets.is_hidden[merged]]]
    return index_of(listing.track, packets._replace(sizes=sizes), merged, _rising(shown))


def _rising(times: Times) -> Times:
    """Sorts times that B-frames have mixed up. Where one is missing or the clock jumps back, takes the usual step."""
    if not len(times) or (_is_nearly_sorted(times) and (np.diff(np.sort(times)) > 0).all() and times[0] == times[0]):
        return np.sort(times)
    step, known = usual_step(times) or 1 / 25, np.flatnonzero(~np.isnan(times))
    steps = np.diff(times)
    first = times[known[0]] - known[0] * step if len(known) else 0.0
    return np.cumsum(np.append(first, np.where(steps > 0, steps, step)))
