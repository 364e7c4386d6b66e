"""The order for `shuffle_window`: groups of frames are shuffled, and their rows are mixed within windows of positions.

Like any other order, it is a function of the seed, the epoch and the position. Saved states rely on it, so it must
never change.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing
from feedline.core.files import FRAME, Files
from feedline.core.texts import Rows
from feedline.sampling import shuffle

_LEAST_FRAMES = 16
"""Shorter groups are joined. Otherwise most windows of steps would reach into a group that is decoded just for them."""
_GROUPS_KEY, _WINDOW_KEY, _DRAW_KEY, _OFFSET_KEY = 9, 10, 11, 12


def group_numbers(camera: Files, rows: Rows) -> Rows:
    """Numbers these rows' groups from 0. A row that is no frame of a sequence is a group of its own."""
    assert camera.places is not None
    homes, _, lengths, starts = camera.places[rows].T
    return np.unique(np.where(lengths == FRAME, homes << 32 | starts // _LEAST_FRAMES, -1 - rows), return_inverse=True)[
        1
    ]


class GroupShuffle:
    """Maps positions to places, which are indices into the rows that `groups` describes."""

    def __init__(self, groups: Rows, weights: NDArray[np.float64] | None, samples: int, window: int, seed: int) -> None:
        self._samples, self._window, self._seed = samples, window, seed
        self.places = np.argsort(groups, kind="stable")
        """The places, group by group."""
        self.edges = np.concatenate([[0], np.cumsum(np.bincount(groups))])
        """Where each group starts in `places`, followed by the end of the last."""
        self.mean_length = round(len(groups) / (len(self.edges) - 1))
        self._sums = None if weights is None else np.concatenate([[0], np.cumsum(weights[self.places])])
        self._epoch_order = functools.lru_cache(2)(functools.partial(_order, self.edges, seed))

    def at(self, epoch: int, start: int, stop: int) -> Rows:
        slots = self._mixed(epoch, start, stop)
        if self._sums is not None:
            return self.places[self._drawn(epoch, slots, self._sums)]
        groups, ends = self._epoch_order(epoch)
        at = np.searchsorted(ends, slots, "right")
        return np.asarray(self.places[self.edges[groups[at] + 1] - (ends[at] - slots)])

    def _mixed(self, epoch: int, start: int, stop: int) -> Rows:
        """Returns each position's slot: its position before the rows in its window were mixed."""
        parts = [np.empty(0, np.int64)]
        for first in range(start - start % self._window, stop, self._window):
            size, seed = min(self._window, self._samples - first), int(hashing.key(_WINDOW_KEY, self._seed, first))
            parts.append(
                first + shuffle.shuffled_rows(size, seed, epoch, max(0, start - first), min(size, stop - first))
            )
        return np.concatenate(parts)

    def _drawn(self, epoch: int, slots: Rows, sums: NDArray[np.float64]) -> Rows:
        """Draws a group by its weight for each run of `mean_length` slots, and spreads the run over its rows."""
        runs, steps = np.divmod(slots, self.mean_length)
        edges = sums[self.edges]
        targets = hashing.fractions(hashing.of_rows(runs, _DRAW_KEY, self._seed, epoch)) * edges[-1]
        groups = np.searchsorted(edges[1:-1], targets, "right")
        shares = (
            steps / self.mean_length + hashing.fractions(hashing.of_rows(runs, _OFFSET_KEY, self._seed, epoch))
        ) % 1
        targets = edges[groups] + shares * (edges[groups + 1] - edges[groups])
        return np.asarray(np.searchsorted(sums[1:-1], targets, "right"))


def _order(edges: Rows, seed: int, epoch: int) -> tuple[Rows, Rows]:
    """Returns an epoch's groups in their order, and the slot at which each ends."""
    groups = np.argsort(hashing.of_rows(np.arange(len(edges) - 1), _GROUPS_KEY, seed, epoch))
    return groups, np.cumsum(np.diff(edges)[groups])
