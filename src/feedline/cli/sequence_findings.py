"""What `feedline check` finds in a column of videos, or of frames in videos and arrays."""

import collections
import dataclasses
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedline.cli.finding import Finding
from feedline.core.files import FRAME, VIDEO, Files, Home
from feedline.core.texts import Rows
from feedline.worker import sequence_inspection
from feedline.worker.sequence_inspection import Run, Stretch

Sizes = collections.Counter[tuple[int, int]]


@dataclasses.dataclass
class _Sequence:
    home: Home
    rows: Rows
    frames: Rows | None = None
    """Each row's frame, or None if the rows are the whole video."""
    length: int = 0
    fault: str = ""
    runs: list[Run] = dataclasses.field(default_factory=list)
    sizes: Sizes = dataclasses.field(default_factory=Sizes)


class Inspected(NamedTuple):
    findings: list[Finding]
    sizes: Sizes
    """The rows of each height and width."""
    lengths: list[int]
    """The frames in each sequence, or 0 if it cannot be opened. Whole videos have an entry for each row."""


def rows_in_sequences(files: Files) -> Rows:
    if files.is_of_videos:
        return np.arange(len(files))
    return np.flatnonzero(files.places[:, 2] == FRAME) if files.places is not None else np.arange(0)


def inspected(files: Files, workers: int, timeout: float, advance: Callable[[float, int], None]) -> Inspected:
    """Decodes each sequence once.

    `advance` is given the rows that are newly done, and the number of new findings.
    """
    sequences, stretches = _of_videos(files) if files.is_of_videos else _of_frames(files)
    for report in sequence_inspection.inspect(stretches, workers, timeout):
        own = sequences[report.number]
        own.length, own.fault = max(own.length, report.length), own.fault or report.fault
        own.runs += report.runs
        own.sizes.update(dict(report.sizes))
        share = report.frames / own.length if own.length else 1
        advance(share * len(own.rows) if own.frames is None else report.frames, len(report.runs) + bool(report.fault))
    findings, sizes = list[Finding](), Sizes()
    for own in sequences:
        findings += _findings(own, files.path(own.rows[0]))
        is_video = own.frames is None
        sizes.update({size: len(own.rows) for size, _ in own.sizes.most_common(1)} if is_video else own.sizes)
    lengths = np.array([own.length for own in sequences])
    if files.is_of_videos:
        lengths = np.zeros(len(files), np.int64)
        for own in sequences:
            lengths[own.rows] = own.length
    return Inspected(findings, sizes, lengths.tolist())


def _of_videos(files: Files) -> tuple[list[_Sequence], list[Stretch]]:
    rows_of = collections.defaultdict(list)
    for row, path in enumerate(files.tolist()):
        rows_of[path].append(row)
    sequences = [_Sequence(Home(os.fsencode(path), sequence=VIDEO), np.array(rows)) for path, rows in rows_of.items()]
    for own in (each for each in sequences if not each.home.path):
        own.fault = "has an empty cell where the path of a video should be"
    return sequences, [Stretch(at, own.home, None) for at, own in enumerate(sequences) if not own.fault]


def _of_frames(files: Files) -> tuple[list[_Sequence], list[Stretch]]:
    assert files.places is not None
    rows, firsts = rows_in_sequences(files), dict[Home, int]()
    homes = np.array([firsts.setdefault(home, at) for at, home in enumerate(files.homes)])[files.places[rows, 0]]
    order = np.argsort(homes, kind="stable")
    sequences, stretches = list[_Sequence](), list[Stretch]()
    for own in np.split(rows[order], np.flatnonzero(np.diff(homes[order])) + 1):
        home, (_, frames, _, group_starts) = files.homes[files.places[own[0], 0]], files.places[own].T
        distinct, at = np.unique(frames, return_index=True)
        parts = sequence_inspection.cut(distinct, group_starts[at])
        stretches += [Stretch(len(sequences), home, part, files.is_mask) for part in parts]
        sequences.append(_Sequence(home, own, frames.copy()))
    return sequences, stretches


def _findings(own: _Sequence, path: bytes) -> list[Finding]:
    if own.fault:
        return [Finding("bad", path, own.fault, tuple(own.rows.tolist()))]
    findings = []
    for run in sequence_inspection.merged(own.runs):
        rows = own.rows if own.frames is None else own.rows[(own.frames >= run.first) & (own.frames <= run.last)]
        findings.append(Finding(run.kind, path, run.why, tuple(rows.tolist()), (run.first, run.last), run.seconds))
    if len(own.sizes) > 1 and own.home.sequence == VIDEO:
        why = "changes its size from {}×{} to {}×{}".format(*(side for size in list(own.sizes)[:2] for side in size))
        findings.append(Finding("suspect", path, why, (int(own.rows[0]),)))
    return findings
