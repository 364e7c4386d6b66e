"""Decoding every column of images or videos for `feedline check`, and gathering what is wrong with their files."""

import collections
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.cli import display, object_findings, sequence_findings
from feedline.cli.finding import Finding
from feedline.cli.sequence_findings import Sizes
from feedline.core.catalog import Catalog
from feedline.core.errors import shown
from feedline.pipeline import verdicts
from feedline.worker.inspection import inspect


class Inspected(NamedTuple):
    findings: list[Finding]
    """Each is "bad" or "suspect"."""
    notes: list[str]
    """A sentence for each column that should be loaded as masks or at full range."""
    sizes: dict[str, Sizes]
    lengths: dict[str, list[int]]
    """For each column that has videos or arrays, the frames in each."""


def inspected(catalog: Catalog, workers: int, timeout: float) -> Inspected:
    # Terminal states are not rows, so they are numbered on from the last row.
    columns = {column: catalog.of_frames(column) for column in catalog.images}
    pictures = [column for column, files in columns.items() if not (files.is_mask or files.is_of_videos)]
    depths = catalog.recording.depths if catalog.recording else ()
    shapes = {column: np.zeros((len(files), 3), np.int32) for column, files in columns.items()}
    findings, no_pictures, sizes, lengths, seen = [], collections.Counter[str](), {}, {}, 0
    with display.progress() as bars:
        bar = bars.add_task("Decoding", total=sum(map(len, columns.values())), note="")

        def advance(rows: float, found: int) -> None:
            nonlocal seen
            seen += found
            bars.update(bar, advance=rows, note=f"{seen:,} bad or suspect")

        for column, files in columns.items():
            is_first, found, sizes[column] = column in pictures[:1] and column not in depths, list[Finding](), Sizes()
            if len(in_sequences := sequence_findings.rows_in_sequences(files)):
                found, sizes[column], lengths[column] = sequence_findings.inspected(files, workers, timeout, advance)
            rows = np.delete(np.arange(len(files)), in_sequences)
            for report in inspect(files.take(rows) if len(in_sequences) else files, is_first, workers, timeout):
                for at, kind, why in report.findings:
                    found.append(Finding(kind, files.path(rows[at]), why, (rows.item(at),)))
                shapes[column][rows[report.rows.start : report.rows.stop]] = report.shapes
                advance(len(report.rows), sum(is_first or each.kind != verdicts.NO_PICTURE for each in report.findings))
            sizes[column] += _sizes(shapes[column])
            for each in found:
                if each.kind != verdicts.NO_PICTURE or is_first:
                    findings.append(each if each.kind == "bad" else each._replace(kind="suspect"))
                elif column not in depths:  # It is usual for a column of depth or labels.
                    no_pictures[column] += len(each.rows)
    for column, files in columns.items():
        if pictures and column != pictures[0] and not catalog.recording:
            unlike = verdicts.on_shapes(shapes[column], [shapes[other] for other in pictures if other != column])
            findings += [Finding("suspect", files.path(row), why, (row,)) for row, why in unlike]
    if pictures:
        findings += object_findings.found(catalog, shapes[pictures[0]][: len(catalog), :2])
    notes = [
        f"{shown(column)}: 8-bit RGB cannot show {count:,} of its files. Load the column as "
        f"feedline.Mask({column!r}), or feedline.Image({column!r}, full_range=True)."
        for column, count in no_pictures.items()
    ]
    return Inspected(_one_for_each_place(findings), notes, sizes, lengths)


def _one_for_each_place(findings: list[Finding]) -> list[Finding]:
    reasons = collections.defaultdict(list)
    for each in findings:
        reasons[each._replace(why="")].append(each.why)
    joined = [place._replace(why=". It also ".join(dict.fromkeys(whys))) for place, whys in reasons.items()]
    return sorted(joined, key=lambda each: (each.rows[0], each.kind, each.path))


def _sizes(shapes: NDArray[np.int32]) -> Sizes:
    sizes, counts = np.unique(shapes[:, 0].astype(np.int64) << 32 | shapes[:, 1], return_counts=True)
    return Sizes({divmod(size, 1 << 32): n for size, n in zip(sizes.tolist(), counts.tolist(), strict=True) if size})
