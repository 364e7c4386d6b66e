"""Decodes videos and arrays of frames for `feedline check`, in stretches of whole groups."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.core.files import VIDEO, Home, Locator
from feedline.core.texts import Rows
from feedline.imaging import sequences
from feedline.imaging.decoding import Decoder
from feedline.pipeline import verdicts
from feedline.worker import guarding
from feedline.worker.inspection import as_bad_sample

FRAMES_PER_STRETCH = 256


class Run(NamedTuple):
    """Frames in a row that all have a finding of one kind. `why` is the first one's."""

    first: int
    last: int
    kind: str
    why: str
    seconds: tuple[float, float] | None = None
    """The times of the first and the last frame, from the start of a video."""


class Report(NamedTuple):
    number: int
    """The stretch's."""
    frames: int
    """How many were tried."""
    fault: str = ""
    """Why the whole sequence cannot be read, if so."""
    length: int = 0
    runs: Sequence[Run] = ()
    sizes: Sequence[tuple[tuple[int, int], int]] = ()
    """Each height and width, with its number of frames."""
    rest: Sequence[Rows] = ()
    """After the opening stretch of a whole video, the frames of its other stretches."""


class Stretch(NamedTuple):
    number: int
    """The caller's number for the sequence."""
    home: Home
    frames: Rows | None
    """Rising frames, or None for the opening of a video whose length is not known yet."""
    is_mask: bool = False

    def call(self) -> Callable[[], Report]:
        return functools.partial(_inspected, self)

    def parts(self) -> list["Stretch"]:
        return []  # The later frames of a group need the earlier ones, so each half would fail again.

    def failed(self, why: str) -> Report:
        if self.frames is None:
            return Report(self.number, 0, why)
        first, last = self.frames[[0, -1]].tolist()
        return Report(self.number, len(self.frames), runs=[Run(first, last, "bad", why)])


def cut(frames: Rows, group_starts: Rows) -> list[Rows]:
    """Divides rising frames into stretches. `group_starts` has the first frame of each one's group."""
    return np.split(frames, np.flatnonzero(np.diff(group_starts // FRAMES_PER_STRETCH)) + 1)


def inspect(stretches: Sequence[Stretch], workers: int, timeout: float) -> Iterator[Report]:
    """Whole videos are first opened, and then decoded to their ends."""
    homes, later = {each.number: each.home for each in stretches}, list[Stretch]()
    for report in guarding.results_of(stretches, workers, timeout):
        later += [Stretch(report.number, homes[report.number], frames) for frames in report.rest]
        yield report
    yield from guarding.results_of(later, workers, timeout)


def _inspected(stretch: Stretch) -> Report:
    home, frames, rest = stretch.home, stretch.frames, list[Rows]()
    file = Locator(home.origin or home.path, home)
    try:
        with as_bad_sample(file):
            sequence = sequences.opened(home, sequences.stamp_of(home))
            if frames is None:
                frames, *rest = _stretches_of(sequence)
    except BadSample as error:
        return Report(stretch.number, 0 if frames is None else len(frames), str(error))
    sizes, runs, decoder = collections.Counter[tuple[int, int]](), list[Run](), Decoder()
    for frame, stored in _read(sequence, frames.tolist(), file, decoder):
        findings, size = verdicts.on_frame(stored, stretch.is_mask, decoder)
        sizes.update([size] if size else [])
        runs += [Run(frame, frame, kind, why) for kind, why in findings]
    runs = merged(runs)
    if runs and home.sequence == VIDEO:
        runs = _with_times(runs, home)
    return Report(stretch.number, len(frames), "", len(sequence), runs, list(sizes.items()), rest)


def _stretches_of(sequence: sequences.Sequence) -> list[Rows]:
    if not (length := len(sequence)):
        raise BadSample("has no frames")
    ends = {sequence.group_of(frame).stop for frame in range(FRAMES_PER_STRETCH - 1, length, FRAMES_PER_STRETCH)}
    return np.split(np.arange(length), sorted(ends - {length}))


def _read(
    sequence: sequences.Sequence, frames: list[int], file: Locator, decoder: Decoder
) -> Iterator[tuple[int, sequences.Frame]]:
    length = len(sequence)
    for _, group in itertools.groupby((frame for frame in frames if frame < length), sequence.group_of):
        left = collections.deque(group)
        try:
            with as_bad_sample(file):
                for frame, stored in sequence.read(list(left), decoder):
                    left.popleft()
                    yield frame, stored
        except BadSample as error:
            yield from zip(left, itertools.repeat(error), strict=False)
    yield from ((frame, sequences.beyond_the_end(frame, length)) for frame in frames if frame >= length)


def merged(runs: Sequence[Run]) -> list[Run]:
    """Joins the runs of one kind that touch."""
    joined: list[Run] = []
    for run in sorted(runs, key=lambda run: (run.kind, run.first)):
        if joined and (before := joined[-1]).kind == run.kind and run.first <= before.last + 1:
            seconds = before.seconds and (before.seconds[0], (run.seconds or before.seconds)[1])
            joined[-1] = before._replace(last=run.last, seconds=seconds)
        else:
            joined.append(run)
    return joined


def _with_times(runs: list[Run], home: Home) -> list[Run]:
    from feedline.imaging.sequences import video

    with contextlib.suppress(BadSample):
        times: NDArray[np.float64] = video.timeline_of(home.path).times
        return [
            run._replace(seconds=tuple((times[[run.first, min(run.last, len(times) - 1)]] - times[0]).tolist()))
            if run.first < len(times)
            else run
            for run in runs
        ]
    return runs
