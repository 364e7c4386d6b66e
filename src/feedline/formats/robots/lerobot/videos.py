"""Each row's frame in a camera's videos: its episode's first frame plus its step, in the order of presentation."""

import collections
import math
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample, shown
from feedline.core.files import VIDEO, Files, Home
from feedline.formats.robots.lerobot import threads
from feedline.formats.robots.lerobot.contents import Finder, Numbers
from feedline.formats.robots.lerobot.info import Info
from feedline.formats.robots.lerobot.meta import Meta, Span
from feedline.formats.robots.lerobot.problems import Problems
from feedline.storage.indexes import Tick

_MOST_DRIFT = 0.9
"""In frames. Jitter stays below it, and one dropped row or frame exceeds it."""
_UNREADABLE = "The rows of videos that cannot be read are bad samples: {}. Download them again."
_SHORT = "Rows for which a video has no frame are bad samples: {}."
_LONG = "Some videos have more frames than rows, and the last ones are not used: {}."
_SHIFTED = "If frames are missing from the middle of a video, later episodes in it get the wrong ones: {}."
_DRIFT = "Timestamps drift away from the frames, which are matched to rows by their order: {}."


class Camera:
    def __init__(self, name: str, info: Info, meta: Meta, finder: Finder) -> None:
        self.name, self._info, self._meta, self._finder = name, info, meta, finder
        self._spans, self._starts, self._ends = dict[int, Span](), collections.defaultdict(list), dict[Numbers, float]()
        for number, listed in meta.episodes.items():
            if span := (listed.spans or {}).get(name):
                end = self._ends.get(span.file, 0)
                self._spans[number] = span = span._replace(start=end) if math.isnan(span.start) else span
                self._ends[span.file] = max(end, span.start + listed.length / info.fps)
                self._starts[span.file].append(span.start)

    def _span(self, episode: int) -> Span | None:
        return self._spans.get(episode) if self._meta.is_v3 else Span((episode,), 0, math.nan)

    def video_of(self, episode: int) -> str | None:
        return self._finder.find(span.file) if (span := self._span(episode)) else None

    def has_any(self, episodes: Iterable[int]) -> bool:
        return any(map(self.video_of, episodes))

    def expected(self, episode: int) -> str | None:
        """The path that an episode's video should have, or None if the metadata names none."""
        return self._finder.expected(span.file) if (span := self._span(episode)) else None

    def files(self, lengths: dict[int, int], timestamps: NDArray[Any], problems: Problems, tick: Tick) -> Files:
        """Every one of these episodes must have a video. `timestamps` has their rows end to end."""
        videos, at = dict[str, _Video](), 0
        for number, length in lengths.items():
            name, span = self.video_of(number), self._span(number)
            assert name is not None and span is not None
            starts, end = self._starts.get(span.file, []), self._ends.get(span.file, 0)
            video = videos.setdefault(name, _Video(os.fsencode(self._info.path(name)), starts, end, []))
            video.episodes.append(_Episode(number, span, slice(at, at := at + length)))
        of_row, frames, group_starts = np.empty((3, at), np.int64)

        def matched(video: _Video) -> list[tuple[str, str]]:
            return _match(video, timestamps, self._info.fps, frames, group_starts)

        for home, (name, findings) in enumerate(zip(videos, threads.each(matched, videos.values(), tick), strict=True)):
            for episode in videos[name].episodes:
                of_row[episode.rows] = home
            for summary, reason in findings:
                if summary == _DRIFT:
                    problems.add(summary, f"{reason} of {shown(name)}")
                else:
                    problems.add_file(summary, name, reason)
        homes = [Home(video.path, sequence=VIDEO) for video in videos.values()]
        return Files.of_sequences(homes, list(videos), of_row, frames, group_starts)


class _Episode(NamedTuple):
    number: int
    span: Span
    rows: slice


class _Video(NamedTuple):
    path: bytes
    starts: list[float]
    """In v3, the start of every episode that the metadata puts into this file."""
    end: float
    """When the last of those ends, going by its length."""
    episodes: list[_Episode]


def _match(
    video: _Video, timestamps: NDArray[Any], fps: float, frames: NDArray[np.int64], group_starts: NDArray[np.int64]
) -> list[tuple[str, str]]:
    """Fills in the rows of the video's episodes, and returns what is wrong, as summaries and reasons."""
    from feedline.imaging.sequences.video import timeline_of

    try:
        times, groups = timeline_of(video.path)
        if not len(times):
            raise BadSample("has no frames")
    except BadSample as error:
        for _, span, rows in video.episodes:
            frames[rows] = group_starts[rows] = np.arange(rows.stop - rows.start) + max(0, round(span.start * fps))
        return [(_UNREADABLE, str(error).rstrip("."))]
    # The metadata's times count from 0, even in a video that starts late.
    origin = times[0] if not video.starts or min(video.starts) < times[0] - 0.5 / fps else 0

    def frame_at(seconds: Any) -> Any:
        return times.searchsorted(np.add(seconds, origin) - 0.5 * _interval(times, fps))

    boundaries, findings = np.append(np.sort(frame_at(video.starts)), len(times)), []
    if len(video.starts) > 1 and (early := video.end + origin - times[-1] - 1 / fps) * fps > _MOST_DRIFT:
        findings.append((_SHIFTED, f"ends {early:.3g} s before its last episode does"))
    for number, span, rows in video.episodes:
        count, first = rows.stop - rows.start, int(frame_at(span.start)) if video.starts else 0
        before, after = boundaries.searchsorted([first, first + 1])
        room = int(boundaries[min(after, len(boundaries) - 1)]) - first
        # With frames to spare or a shared start, only the end time tells whose they are. It is often a frame short.
        if (room > count or after - before > 1) and span.end >= span.start:
            room = min(room, own) if (own := int(frame_at(span.end)) - first) < count - 1 else room
        good, steps = min(count, room), np.arange(count)
        own_frames = first + steps[:good]
        beyond = steps[good:] + max(first, len(times) - good)
        frames[rows] = np.concatenate([own_frames, beyond])
        group_starts[rows] = np.concatenate([groups[groups.searchsorted(own_frames, "right") - 1], beyond])
        if room != count:
            reason = f"has {room:,} frames for the {count:,} rows of episode {number}"
            findings.append((_SHORT if room < count else _LONG, reason))
        lag = timestamps[rows][:good].astype(np.float64) - times[own_frames]
        if good and (drift := np.abs(lag - lag[0]).max()) * fps > _MOST_DRIFT:
            findings.append((_DRIFT, f"by {drift:.3g} s in episode {number}"))
    return findings


def _interval(times: NDArray[np.float64], fps: float) -> float:
    return float(times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else 1 / fps
