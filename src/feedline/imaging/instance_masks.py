"""Drawing instance masks from their outlines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.core import outlines
from feedline.imaging.opencv import opencv

Matrix = NDArray[np.float64]


def rasterize(
    row: outlines.Row,
    chosen: Sequence[int] | NDArray[np.integer[Any]] | None,
    matrix: ArrayLike,
    height: int,
    width: int,
) -> NDArray[np.uint8]:
    """Returns the masks of a row's objects at the `chosen` positions, or of all, as (n, height, width) zeros and ones.

    `matrix` is 2 × 3 or 3 × 3. It takes the outlines' (x, y, 1) to the output, where pixel i spans i to i + 1, as for
    boxes. A pixel is set if its centre is inside. Raises `BadSample` if run lengths are damaged.
    """
    shapes, affine = outlines.decoded(row, chosen), np.asarray(matrix, np.float64)[:2]
    polygons = [(at, each) for at, shape in enumerate(shapes) if isinstance(shape, list) for each in shape if len(each)]
    if polygons:
        masks = _filled(*_spans(polygons, affine, height, width), len(shapes) * height * width)
    else:
        masks = np.zeros(len(shapes) * height * width, np.uint8)
    masks = masks.reshape(len(shapes), height, width)
    for at, shape in enumerate(shapes):
        if isinstance(shape, outlines.Runs):
            masks[at] = _warped(shape, affine, height, width)
    return masks


def _spans(
    polygons: list[tuple[int, NDArray[np.float32]]], affine: Matrix, height: int, width: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns where each horizontal run of pixels inside a polygon starts and ends, as offsets in the flat output."""
    owners, corners = np.array([at for at, _ in polygons]), np.array([len(each) for _, each in polygons])
    points = np.concatenate([each for _, each in polygons], dtype=np.float64)
    # The centres of pixels become whole numbers. A matrix product would round differently on each processor.
    x, y = (a * points[:, 0] + b * points[:, 1] + (c - 0.5) for a, b, c in affine.tolist())
    following = np.arange(1, len(x) + 1)
    following[corners.cumsum() - 1] -= corners
    first_lines = np.ceil(y).clip(0, height).astype(np.int64)
    counts = abs(first_lines[following] - first_lines)
    start = np.arange(len(x)).repeat(counts)  # From here on, there is an entry for each edge and line that it crosses.
    end = following[start]
    lines = (np.minimum(first_lines, first_lines[following]) + counts - counts.cumsum())[start] + np.arange(len(start))
    crossings = x[start] + (lines - y[start]) / (y[end] - y[start]) * (x[end] - x[start])
    places = lines * width + np.ceil(crossings).clip(0, width).astype(np.int64)
    stride = height * width + 1
    polygon, places = np.divmod(np.sort(np.arange(len(corners)).repeat(corners)[start] * stride + places), stride)
    places += owners[polygon] * (height * width)
    return places[::2], places[1::2]


def _filled(starts: NDArray[np.int64], ends: NDArray[np.int64], size: int) -> NDArray[np.uint8]:
    """Sets the union of the spans. Sorting their starts and ends separately keeps that union."""
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, np.sort(starts), np.sort(ends), size
    return _alternating(np.diff(np.maximum.accumulate(edges)))


def _alternating(lengths: NDArray[np.int64]) -> NDArray[np.uint8]:
    return (np.arange(len(lengths)) & 1).astype(np.uint8).repeat(lengths)


def _warped(runs: outlines.Runs, affine: Matrix, height: int, width: int) -> Any:
    cv2, transposed = opencv(), _alternating(runs.lengths).reshape(runs.width, runs.height)
    # OpenCV puts the centres of pixels at whole numbers.
    matrix = np.column_stack([affine[:, 1], affine[:, 0], affine[:, 2] + (affine[:, 0] + affine[:, 1] - 1) / 2])
    return cv2.warpAffine(transposed, matrix, (width, height), flags=cv2.INTER_NEAREST)
