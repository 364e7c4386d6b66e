"""What `feedline check` finds wrong with the boxes, instance masks and stated sizes of a source."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from feedline.cli.finding import Finding
from feedline.core import outlines
from feedline.core.catalog import Catalog
from feedline.core.errors import BadSample, listed
from feedline.core.ragged import Ragged
from feedline.formats.annotations import orientation

_SLACK = 0.51
"""In pixels. Rounding takes many a box this far over the edge."""


def found(catalog: Catalog, upright: NDArray[np.int32]) -> Iterator[Finding]:
    """`upright` has each image's height and width after its EXIF orientation, or zeros if it is bad."""
    columns = [each for each in catalog.columns.values() if isinstance(each, Ragged) and each.content]
    if not columns:
        return
    sizes = _as_stored(catalog, upright) if columns[0].space == "stored" else upright
    reasons = [("suspect", *each) for each in _about_sizes(catalog, sizes, columns[0].space == "stored")]
    for column in columns:
        if column.content == "boxes":
            reasons += [("suspect", *each) for each in _about_boxes(column, sizes)]
        elif column.content == "outlines":
            reasons += [("bad", *each) for each in _about_masks(column)]
    yield from (Finding(kind, catalog.first.path(row), why, (row,)) for kind, row, why in reasons)


def _as_stored(catalog: Catalog, upright: NDArray[np.int32]) -> NDArray[np.int32]:
    sizes, rows = upright.copy(), np.flatnonzero(upright[:, 0] != upright[:, 1])
    for row, file in zip(rows, catalog.first.locators(rows), strict=True):
        if not file.archive and (header := orientation.header_of(file)) and header[2] > 4:
            sizes[row] = header[:2]
    return sizes


def _about_sizes(catalog: Catalog, sizes: NDArray[np.int32], is_stored: bool) -> Iterator[tuple[int, str]]:
    if not {"height", "width"} <= catalog.numbers.keys():
        return
    stated = np.stack([catalog.numbers["height"], catalog.numbers["width"]], 1)
    for row in np.flatnonzero(stated.all(1) & sizes.all(1) & (stated != sizes).any(1)).tolist():
        (height, width), own = sizes[row].tolist(), stated[row].tolist()
        how = f" {'as stored' if is_stored else 'when upright'}" if own == [width, height] else ""
        yield row, f"is {width} wide and {height} high{how}, and its annotations say {own[1]} and {own[0]}"


def _about_boxes(column: Ragged, sizes: NDArray[np.int32]) -> Iterator[tuple[int, str]]:
    rows = column.rows_of_entries
    limits = np.tile(sizes[rows, ::-1], 2)
    boxes = column.values * limits if column.space == "fractions" else column.values
    has_no_area = np.any(column.values[:, 2:] <= column.values[:, :2], axis=1)
    is_outside = ((boxes < -_SLACK) | (boxes > limits + _SLACK)).any(1) & limits.all(1) & ~has_no_area
    for are_wrong, problem in ((has_no_area, "with no area"), (is_outside, "partly or wholly outside the image")):
        for row in np.unique(rows[are_wrong]).tolist():
            own = slice(column.starts[row], column.starts[row + 1])
            wrong = [str([round(each, 1) for each in box]) for box in boxes[own][are_wrong[own]].tolist()]
            yield row, f"has {'a box' if len(wrong) == 1 else f'{len(wrong):,} boxes'} {problem}: {listed(wrong, 3)}"


def _about_masks(column: Ragged) -> Iterator[tuple[int, str]]:
    for row, own in enumerate(column.tolist()):
        try:
            outlines.decoded(own)
        except BadSample as error:
            yield row, str(error)
