"""Puts placeholders where a damaged container has lost packets, so that the other frames keep their numbers."""

import math

import numpy as np
from numpy.typing import NDArray

from feedline.imaging.sequences.video.breaks import Tick, breaks_in
from feedline.imaging.sequences.video.demuxing import TRANSPORTS, Listing
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import MAX_REORDERING, Numbers, Packets, usual_step

Times = NDArray[np.float64]
_MAX_LOST, _SMALLEST_FRAME_BYTES = 500_000, 16


def with_losses(file: File, listing: Listing, tick: Tick) -> tuple[Packets, Times]:
    """Returns the packets and their times. A placeholder has the size 0, and stands for a frame if it has a time."""
    breaks, step = breaks_in(file, listing, tick), usual_step(listing.times) or 1 / 30
    if breaks and listing.entries and listing.entries[1].max(initial=0) + 1.5 * step >= listing.declared_end:
        return listing.entries
    places, is_damaged = _traces(file, listing, breaks)
    sizes, times = listing.packets.sizes, listing.times
    packets = listing.packets._replace(sizes=np.where(is_damaged, -sizes, sizes))
    if not places or np.isnan(times).all():
        return packets, times
    # Only the timestamps of a steady rate tell how many frames are lost. Without those, all later frames count as lost.
    uneven = np.count_nonzero(abs(np.diff(np.sort(times)) - step) > step / 4)
    is_cut = places[0] < len(times) and (listing.container == "avi" or uneven > (2 * listing.delay + 1) * len(places))
    last = np.nanmax(times)
    if is_cut:
        packets, times, places = Packets(*(each[: places[0]] for each in packets)), times[: places[0]], places[:1]
    lost: dict[int, Times] = {}
    for place in reversed(places):  # Spans overlap, and a frame belongs to the last place that comes before it.
        end = np.fmax(listing.declared_end, last + step) if place == len(times) else math.nan
        most = _MAX_LOST if place == len(times) and listing.declared_end >= end else file.size // _SMALLEST_FRAME_BYTES
        found = _gaps(np.concatenate([times, *lost.values()]), _span(listing, times, place, end), step, most)
        # Each fragment of an MP4 adds to its duration.
        has_no_end = not listing.declared_end < last + _MAX_LOST * step or listing.container == "mov"
        if not len(found) and place == len(times) and (is_cut or (has_no_end and listing.container not in TRANSPORTS)):
            found = np.array([last + step])
        lost[place] = found if len(found) else np.array([math.nan])
    at = np.repeat(list(lost), [len(each) for each in lost.values()])
    filled = (np.insert(column, at, value) for column, value in zip(packets, (-1, 0, False, False), strict=True))
    return Packets(*filled), np.insert(times, at, np.concatenate(list(lost.values())))


def _traces(file: File, listing: Listing, breaks: list[int]) -> tuple[list[int], Numbers]:
    """Returns the packets before which others may be lost, and whether each packet is damaged."""
    (offsets, sizes, is_key, _), is_damaged = listing.packets, listing.is_flagged.copy()
    places = {len(offsets)} if listing.lacks_entries else set()
    if listing.container in TRANSPORTS:
        for packet in np.flatnonzero(is_damaged).tolist():
            # Joining two sound streams raises the flag too, shortly before a key frame.
            is_damaged[packet] = not is_key[packet + 1 : packet + 4].any()
        places.update((np.flatnonzero(is_damaged) + 1).tolist())
    reached = np.maximum.accumulate(offsets)
    for position in breaks:
        places.add(place := int(reached.searchsorted(position, "right")))
        if place and listing.container == "mpegts":
            is_damaged[place - 1] = True
        elif place and listing.track.is_contiguous and file.read(position, 20)[19:]:
            # What has overwritten the next header may have begun in this packet.
            is_damaged[place - 1] |= position == offsets[place - 1] + sizes[place - 1]
    return sorted(places), is_damaged


def _span(listing: Listing, times: Times, place: int, end: float) -> tuple[float, float]:
    """Between which times the frames lie that are lost at this place in decode order."""
    before, after = times[max(0, place - 2 * MAX_REORDERING) : place], times[place : place + 2 * MAX_REORDERING]
    before, after = (np.sort(each[~np.isnan(each)]) for each in (before, after))
    start = before[-listing.delay - 1 :][0] if len(before) else math.nan
    return start, after[-1] if len(after) else end


def _gaps(known: Times, span: tuple[float, float], step: float, most: int) -> Times:
    """The times within this span at which frames are missing. With no frame before it, the video starts at 0.

    A gap of more than `most` frames comes from a damaged timestamp.
    """
    start, end = -step if math.isnan(span[0]) else span[0], span[1]
    if not start < end < math.inf:
        return np.empty(0)
    around = np.union1d(known[(known >= start) & (known <= end)], [start, end])
    counts = np.rint(np.diff(around) / step)
    gaps = np.flatnonzero((counts > 1) & (counts <= most))
    parts = [np.linspace(around[at], around[at + 1], int(counts[at]) + 1)[1:-1] for at in gaps]
    return np.concatenate([np.empty(0), *parts])
