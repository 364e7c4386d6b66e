"""Puts placeholders where a damaged container has lost packets, so that the other frames keep their numbers."""

import math

import numpy as np
from numpy.typing import NDArray

from feedline.imaging.sequences.video.breaks import Tick, breaks_in
from feedline.imaging.sequences.video.demuxing import TRANSPORTS, Listing
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import MAX_REORDERING, Packets, usual_step

Times = NDArray[np.float64]
_MAX_LOST = 2_000_000


def with_losses(file: File, listing: Listing, tick: Tick) -> tuple[Packets, Times]:
    """Returns the packets and their times. A placeholder has the size 0, and stands for a frame if it has a time."""
    packets, times, is_transport = listing.packets, listing.times, listing.container in TRANSPORTS
    breaks = breaks_in(file, listing, tick)
    step = usual_step(times) or 1 / 30
    if breaks and listing.entries:
        if len(listing.entries[1]) and listing.entries[1][-1] + 1.5 * step >= listing.declared_end:
            return listing.entries
        # An AVI has no timestamps, so without its index nothing tells the numbers of the frames after a break.
        kept = int(packets.offsets.searchsorted(breaks[0] + 8, "right"))
        packets, times = Packets(*(each[:kept] for each in packets)), times[:kept]
    count, is_damaged = len(times), listing.is_flagged[: len(times)].copy()
    if is_transport:  # Joining two streams raises the flag too, shortly before a key frame.
        for packet in np.flatnonzero(is_damaged):
            is_damaged[packet] = not packets.is_key[packet + 1 : packet + 4].any()
    places = set((np.flatnonzero(is_damaged) + 1).tolist() if is_transport else [count] * listing.lacks_entries)
    reached = np.maximum.accumulate(packets.offsets)
    for position in breaks:
        places.add(place := int(reached.searchsorted(position, "right")))
        if place and is_transport:
            is_damaged[place - 1] |= listing.container == "mpegts"
        elif place and position < file.size:  # What has overwritten the next header may have begun in this packet.
            is_damaged[place - 1] |= position == packets.offsets[place - 1] + packets.sizes[place - 1]
    packets = packets._replace(sizes=np.where(is_damaged, -packets.sizes, packets.sizes))
    if not places or np.isnan(times).all():
        return packets, times
    lost: dict[int, Times] = {}
    for place in sorted(places):
        is_last = place == count
        end = listing.declared_end if is_last else math.nan
        found = _gaps(np.concatenate([times, *lost.values()]), times, place, end, step)
        if not len(found) and is_last and not is_transport and (math.isnan(end) or listing.container == "mov"):
            found = np.array([np.nanmax(times) + step])  # The header does not say how much is missing.
        lost[place] = found if len(found) else np.array([math.nan])
    at = np.repeat(list(lost), [len(each) for each in lost.values()])
    filled = (np.insert(column, at, value) for column, value in zip(packets, (-1, 0, False, False), strict=True))
    return Packets(*filled), np.insert(times, at, np.concatenate(list(lost.values())))


def _gaps(known: Times, times: Times, place: int, end: float, step: float) -> Times:
    """The times at which frames are missing around this place in decode order, going by the usual rate."""
    before, after = times[max(0, place - MAX_REORDERING) : place], times[place : place + MAX_REORDERING]
    before, after = before[~np.isnan(before)], after[~np.isnan(after)]
    if (np.diff(before) > 0).all() and (np.diff(after) > 0).all():
        before, after = before[-1:], after[:1]
    edges = np.concatenate([before, after, [end] if math.isfinite(end) else []])
    if len(edges) < 2:
        return np.empty(0)
    around = np.union1d(known[(known >= edges.min()) & (known <= edges.max())], edges)
    counts = np.rint(np.diff(around) / step).clip(1, _MAX_LOST).astype(np.int64)
    parts = [np.linspace(around[at], around[at + 1], counts[at] + 1)[1:-1] for at in np.flatnonzero(counts > 1)]
    return np.concatenate([np.empty(0), *parts])[:_MAX_LOST]
