"""Which frames come before and after a row, and what a transition from it earns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog, occurrences
from feedline.core.errors import OptionError, listed
from feedline.core.spec import Spec, frames_per_sample, image_offsets
from feedline.core.texts import Rows

BLANK = -1
"""In place of a frame, where a stack is padded with zeros."""
_MOST_UNSIZED_FRAMES, _MOST_FRAMES, _MOST_REWARDS = 2**20, 2**22, 2**24


class Window(NamedTuple):
    """Each has a row for each sample, and an entry for each offset."""

    rows: Rows
    """Beyond the stretch, its first or last."""
    is_pad: NDArray[np.bool_]


class Reach(NamedTuple):
    """What some rows take from the steps around them."""

    frames: Rows
    """For each row: the frames of its stack and then of its next one, or else those at `image_offsets`."""
    columns: dict[str, NDArray[Any]]
    """Of their transitions."""
    windows: dict[str, Window]


class Episodes:
    """A stretch is steps of one episode with no gap, all in the subset. Nothing reaches beyond a row's stretch.

    A frame's number is its row, and final states are numbered on from the last row.
    """

    def __init__(self, catalog: Catalog, members: Rows | None) -> None:
        numbers, self._total = catalog.numbers, len(catalog)
        if "episode" not in numbers:
            raise OptionError(
                f"windows, stack and transitions need episodes, and this source has only {listed(catalog.columns)}. "
                'Add an "episode" column to feedline.index(source).'
            )
        rows = np.arange(self._total) if members is None else np.unique(members)
        episodes = _single(numbers, "episode")
        steps = _single(numbers, "step") if "step" in numbers else occurrences(episodes)
        rows = rows[np.lexsort((steps[rows], episodes[rows]))]
        is_new = np.concatenate([[True], (np.diff(steps[rows]) != 0) | (episodes[rows[1:]] != episodes[rows[:-1]])])
        self._order = order = rows[is_new]  # Rows that a table repeats share one place.
        self._places = np.full(self._total, -1, np.int64)
        self._places[rows] = np.cumsum(is_new) - 1
        self._terminated, truncated = (
            _single(numbers, name) != 0 if name in numbers else np.zeros(self._total, bool)
            for name in ("terminated", "truncated")
        )
        goes_on = (episodes[order[1:]] == episodes[order[:-1]]) & (np.diff(steps[order]) == 1)
        goes_on &= ~(self._terminated | truncated)[order[:-1]]
        starts = np.flatnonzero(np.concatenate([[True], ~goes_on]))
        lengths = np.diff(starts, append=len(order))
        self._longest = int(lengths.max())
        self._firsts, self._lasts = starts.repeat(lengths), (starts + lengths - 1).repeat(lengths)
        self._rewards = _single(numbers, "reward") if "reward" in numbers else np.zeros(self._total, np.float32)
        self._finals = np.arange(self._total)
        if catalog.finals:
            self._finals = np.where(catalog.finals.of_row < 0, self._finals, self._total + catalog.finals.of_row)

    def has(self, row: int) -> bool:
        """Whether it is in the subset."""
        return bool(self._places[row] >= 0)

    def check_reach(self, spec: Spec, batch_size: int, is_size_unknown: bool) -> None:
        """Refuses batches that would hold up every client while `around` lists their frames or rewards.

        Where the frames' size is unknown, that would come before they could be refused for their memory.
        """
        frames, most = batch_size * frames_per_sample(spec), _MOST_UNSIZED_FRAMES if is_size_unknown else _MOST_FRAMES
        if frames > most:
            cause, option = ("these windows", "their length") if spec.windows else (f"stack={spec.stack}", "stack")
            raise OptionError(
                f"With {cause}, a batch of {batch_size:,} samples has {frames:,} frames, and the limit is "
                f"{most:,}{' without size' * is_size_unknown}. Lower {option} or batch_size."
            )
        if (rewards := batch_size * min(spec.n_step, self._longest)) > _MOST_REWARDS:
            raise OptionError(
                f"With n_step={spec.n_step}, a batch of {batch_size:,} samples sums {rewards:,} rewards, and the limit "
                f"is {_MOST_REWARDS:,}. Lower n_step or batch_size."
            )

    def around(self, rows: Rows, spec: Spec) -> Reach:
        if not spec.windows:
            return Reach(*self._stacks(rows, spec), {})
        frames, is_pad = self._window(rows, image_offsets(spec))
        windows = {key: self._window(rows, offsets) for key, offsets in spec.windows.items()}
        return Reach(np.where(is_pad, BLANK, frames) if spec.pad == "zeros" else frames, {}, windows)

    def _window(self, rows: Rows, offsets: Sequence[int]) -> Window:
        places = self._places[rows][:, None]
        wanted = places + np.array(offsets)
        within = np.clip(wanted, self._firsts[places], self._lasts[places])
        return Window(np.where(within == places, rows[:, None], self._order[within]), within != wanted)

    def _stacks(self, rows: Rows, spec: Spec) -> tuple[Rows, dict[str, NDArray[Any]]]:
        places = self._places[rows]
        firsts, lasts = self._firsts[places], self._lasts[places]
        newest, columns = places[:, None], {}
        if spec.transitions:
            ends = self._order[lasts]
            # The last step counts if it is known what came of it. From the last row itself there is no other to take.
            is_closed = self._terminated[ends] | (self._finals[ends] != ends)
            possible = lasts - places + is_closed
            taken = np.clip(possible, 1, spec.n_step)
            ahead = np.arange(taken.max())
            rewards = self._rewards[self._order[np.minimum(newest + ahead, lasts[:, None])]]
            returns = np.where(ahead < taken[:, None], rewards * spec.gamma**ahead, 0).sum(1)
            is_over = places + taken > lasts
            terminated = is_over & self._terminated[ends]
            columns = {
                "reward": returns.astype(np.float32),
                "terminated": terminated,
                "truncated": ~terminated & (is_over | (taken < spec.n_step)),
                "discount": np.where(terminated, 0, spec.gamma**taken).astype(np.float32),
            }
            newest = np.stack([places, places + taken], 1)
        wanted = (newest[:, :, None] + np.arange(1 - spec.stack, 1)).reshape(len(rows), -1)
        frames = self._order[np.clip(wanted, firsts[:, None], lasts[:, None])]
        frames[:, spec.stack - 1] = rows
        if spec.transitions:
            frames = np.where(wanted > lasts[:, None], self._finals[frames], frames)
        return np.where(wanted < firsts[:, None], BLANK, frames) if spec.pad == "zeros" else frames, columns


def _single(numbers: dict[str, NDArray[Any]], name: str) -> NDArray[Any]:
    if numbers[name].size != len(numbers[name]):
        raise OptionError(f"For stacks and transitions, {name!r} must have one number in each row. Replace it.")
    return numbers[name].ravel()
