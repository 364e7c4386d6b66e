"""The `buckets` option, and the rule that gives an image its bucket. Saved states rely on it, so it must not change."""

import collections
import contextlib
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks

Size = tuple[int, int]
MOST = 256
Buckets = NDArray[np.uint8]
"""Indices into a list of buckets."""


def check(value: Any) -> tuple[Size, ...]:
    """A size that is given twice counts once."""
    sizes = value.tolist() if isinstance(value, np.ndarray) else value
    is_one_size = isinstance(sizes, tuple) and len(sizes) == 2 and all(map(np.isscalar, sizes))
    if isinstance(sizes, list | tuple) and not is_one_size:
        with contextlib.suppress(checks.Invalid):
            if 0 < len(distinct := tuple(dict.fromkeys(map(checks.size, sizes)))) <= MOST:
                return distinct
    raise checks.Invalid(f"a list of 1 to {MOST} sizes as (height, width), such as [(512, 512), (384, 640)]")


def named(size: Size) -> str:
    return "{}×{}".format(*size)


def nearest(buckets: Sequence[Size], sizes: NDArray[Any]) -> Buckets:
    """Returns the bucket for each row of (height, width): by aspect ratio, and among equal ratios by area."""
    by_ratio = collections.defaultdict(list)
    for at in sorted(range(len(buckets)), key=lambda at: buckets[at]):
        by_ratio[Fraction(*buckets[at])].append(at)
    ratios, (heights, widths) = sorted(by_ratio), sizes.T.astype(np.float64)
    groups = _nearest_by_logarithm(list(map(float, ratios)), heights / widths)
    chosen = np.array([by_ratio[ratio][0] for ratio in ratios], np.uint8)[groups]
    for group, ratio in enumerate(ratios):
        if len(own := by_ratio[ratio]) > 1:
            rows, areas = np.flatnonzero(groups == group), [buckets[at][0] * buckets[at][1] for at in own]
            chosen[rows] = np.take(own, _nearest_by_logarithm(areas, heights[rows] * widths[rows]))
    return chosen


def _nearest_by_logarithm(ascending: Sequence[float], values: NDArray[np.float64]) -> NDArray[np.intp]:
    """The borders are geometric means. Unlike a logarithm, a square root is rounded alike on every host."""
    steps = np.array(ascending, np.float64)
    return np.searchsorted(np.sqrt(steps[:-1] * steps[1:]), values)
