"""Makes a video's index in the quickest way that is exact, and keeps the slow ones on disk."""

import os
import time
from collections.abc import Callable

import av

from feedline.core.errors import BadSample
from feedline.imaging.raster import check_size
from feedline.imaging.sequences.video import demuxing, losses, mp4, old_pyav, ordering
from feedline.imaging.sequences.video.breaks import Tick
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import Index, Track
from feedline.storage import indexes, waiting

_KIND = f"video-1-{av.__version__}"
_SLOW_TO_READ_BYTES, _SLOW_TO_DECODE_PIXELS = 16 << 20, 10_000_000
_SECONDS_BETWEEN_SIGNS = 0.5


def indexed(file: File) -> Index:
    if index := mp4.plain_index(file):
        check_size(index.track.height, index.track.width)
        return index
    if old_pyav.IS_IN_USE:
        raise BadSample(fault) if (fault := demuxing.evident_fault(file)) else old_pyav.refusal(file.path)
    if file.size >= _SLOW_TO_READ_BYTES:
        return _kept(file, lambda tick: by_demuxing(file, tick, may_keep=False))
    return by_demuxing(file, _heartbeat(), may_keep=True)


def by_demuxing(file: File, tick: Tick, may_keep: bool) -> Index:
    listing = demuxing.listing_of(file, tick)
    packets, times = losses.with_losses(file, listing, tick)
    if index := ordering.by_timestamps(listing, packets, times):
        return index
    if may_keep and len(times) * listing.track.width * listing.track.height >= _SLOW_TO_DECODE_PIXELS:
        return _kept(file, lambda tick: ordering.by_decoding(file, listing, packets, times, tick))
    return ordering.by_decoding(file, listing, packets, times, tick)


def _heartbeat(also: Tick = lambda: None) -> Tick:
    """Returns a function that is cheap enough to call for each packet."""
    due = time.monotonic() + _SECONDS_BETWEEN_SIGNS

    def tick() -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _SECONDS_BETWEEN_SIGNS
            waiting.sign_of_life()
            also()

    return tick


def _kept(file: File, make: Callable[[Tick], Index]) -> Index:
    def stored(tick: Tick) -> indexes.Index:
        track, delay, *arrays = make(_heartbeat(tick))
        facts = track._asdict() | {"extradata": [each.hex() for each in track.extradata]}
        return indexes.Index([facts, delay], arrays)

    (facts, delay), arrays, _ = indexes.kept(os.fsdecode(file.path), _KIND, stored)
    tuples = {"extradata": tuple(map(bytes.fromhex, facts["extradata"])), "changes": tuple(facts["changes"])}
    return Index(Track(**facts | tuples), delay, *arrays)
