"""Decoding every column of images for `feedline check`, and gathering what is wrong with their files."""

import collections
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.cli import display
from feedline.core.catalog import Catalog
from feedline.core.errors import shown
from feedline.pipeline import verdicts
from feedline.worker.inspection import inspect

Sizes = collections.Counter[tuple[int, int]]


class Inspected(NamedTuple):
    findings: list[tuple[int, str, bytes, str]]
    """The row, "bad" or "suspect", the path, and the reason."""
    notes: list[str]
    """A sentence for each column that should be loaded as masks or at full range."""
    sizes: dict[str, Sizes]


def inspected(catalog: Catalog, workers: int, timeout: float) -> Inspected:
    # Terminal states are not rows, so they are numbered on from the last row.
    columns = {column: catalog.of_frames(column) for column in catalog.images}
    pictures = [column for column, files in columns.items() if not files.is_mask]
    shapes = {column: np.zeros((len(files), 3), np.int32) for column, files in columns.items()}
    findings, no_pictures = [], collections.Counter[str]()
    with display.progress() as bars:
        bar = bars.add_task("Decoding", total=sum(map(len, columns.values())), note="")
        for column, files in columns.items():
            is_first = column in pictures[:1]
            for report in inspect(files, is_first, workers, timeout):
                for row, kind, why in report.findings:
                    if kind == verdicts.NO_PICTURE and not is_first:  # That is usual for a column of depth or labels.
                        no_pictures[column] += 1
                    else:
                        findings.append((row, kind if kind == "bad" else "suspect", files.path(row), why))
                shapes[column][report.rows.start : report.rows.stop] = report.shapes
                bars.update(bar, advance=len(report.rows), note=f"{len(findings):,} bad or suspect")
    for column, files in columns.items():
        if pictures and column != pictures[0]:
            unlike = verdicts.on_shapes(shapes[column], [shapes[other] for other in pictures if other != column])
            findings += [(row, "suspect", files.path(row), why) for row, why in unlike]
    notes = [
        f"{shown(column)}: 8-bit RGB cannot show {count:,} of its files. Load the column as "
        f"feedline.Mask({column!r}), or feedline.Image({column!r}, full_range=True)."
        for column, count in no_pictures.items()
    ]
    return Inspected(_one_for_each_file(findings), notes, {column: _sizes(each) for column, each in shapes.items()})


def _one_for_each_file(findings: list[tuple[int, str, bytes, str]]) -> list[tuple[int, str, bytes, str]]:
    reasons = collections.defaultdict(list)
    for row, kind, path, why in findings:
        reasons[row, kind, path].append(why)
    return sorted((*file, ". It also ".join(dict.fromkeys(whys))) for file, whys in reasons.items())


def _sizes(shapes: NDArray[np.int32]) -> Sizes:
    sizes, counts = np.unique(shapes[:, 0].astype(np.int64) << 32 | shapes[:, 1], return_counts=True)
    return Sizes({divmod(size, 1 << 32): n for size, n in zip(sizes.tolist(), counts.tolist(), strict=True) if size})
