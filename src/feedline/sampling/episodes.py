"""Which frames come before and after a row, and the reward and flags of a transition from it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog, occurrences
from feedline.core.errors import OptionError, listed
from feedline.core.spec import Spec, frames_per_sample
from feedline.core.texts import Rows

BLANK = -1
"""The frame number that marks where a window is padded with zeros."""
_MOST_UNSIZED_FRAMES, _MOST_FRAMES, _MOST_REWARDS = 2**20, 2**22, 2**24


class Window(NamedTuple):
    """The frames around each sample. Both arrays have the axes (sample, state, offset); a transition has 2 states."""

    frames: Rows
    """The frame numbers. An offset beyond the row's stretch is clamped to its first or last frame."""
    is_pad: NDArray[np.bool_]

    def blanked(self, spec: Spec) -> Rows:
        """Returns the frames, with `BLANK` for the padding if the spec pads with zeros."""
        return np.where(self.is_pad, BLANK, self.frames) if spec.pad == "zeros" else self.frames


class Neighbourhood(NamedTuple):
    """What a batch's rows take from the steps around them."""

    window: Callable[[Sequence[int]], Window]
    """Returns the window with these offsets around each sample's states."""
    columns: dict[str, NDArray[Any]]
    """The rewards, flags and discounts of their transitions, if the stream has those."""


class Episodes:
    """A stretch is a run of consecutive steps of one episode, all in the subset. No window leaves its row's stretch.

    A frame's number is its row, and final states are numbered on from the last row. A place is a step's position when
    the subset is sorted by episode and step.
    """

    def __init__(self, catalog: Catalog, members: Rows | None) -> None:
        numbers, self._total = catalog.numbers, len(catalog)
        if "episode" not in numbers:
            raise OptionError(
                "windows, stack, transitions and drop_last_steps need episodes, and this source has only "
                f'{listed(catalog.columns)}. Add an "episode" column to feedline.index(source).'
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
        self._longest, self._stretches = int(lengths.max()), len(starts)
        self._episodes = 1 + np.count_nonzero(episodes[order[1:]] != episodes[order[:-1]])
        self._firsts, self._lasts = starts.repeat(lengths), (starts + lengths - 1).repeat(lengths)
        self._rewards = _single(numbers, "reward") if "reward" in numbers else np.zeros(self._total, np.float32)
        self._finals = np.arange(self._total)
        if catalog.finals:
            self._finals = np.where(catalog.finals.of_row < 0, self._finals, self._total + catalog.finals.of_row)

    def has(self, row: int) -> bool:
        """Whether the row is in the subset."""
        return bool(self._places[row] >= 0)

    def doubts(self, spec: Spec) -> list[str]:
        """Warns if the chosen rows cut the episodes into pieces so short that windows are largely padding."""
        reach = max((max(0, *each) - min(0, *each) for each in (spec.windows or {}).values()), default=0)
        if self._stretches <= 2 * self._episodes or (mean := len(self._order) / self._stretches) > reach:
            return []
        return [
            "The subset or the table leaves out steps within episodes, and a window stops at each gap. Only "
            f"{mean:.3g} steps follow one another on average, so the windows are largely padding. Choose whole "
            "episodes instead, or give the unwanted rows a weight of 0."
        ]

    def without_last(self, steps: int, rows: Rows | None) -> Rows:
        """Returns those of the subset's rows that have at least this many more steps in their stretch."""
        rows = np.arange(self._total) if rows is None else rows
        places = self._places[rows]
        if not len(kept := rows[self._lasts[places] - places >= min(steps, self._longest)]):
            raise OptionError(
                f"drop_last_steps={steps} leaves no sample, since the longest episode has {self._longest:,} steps. "
                "Lower it."
            )
        return kept

    def check_batch_size(self, spec: Spec, batch_size: int, is_size_unknown: bool) -> None:
        """Refuses batches so large that listing their frames or rewards in `around` would hold up every client.

        If the frames' size is unknown, the limit is lower, because the memory check cannot refuse the batch first.
        """
        frames, most = batch_size * frames_per_sample(spec), _MOST_UNSIZED_FRAMES if is_size_unknown else _MOST_FRAMES
        if frames > most:
            cause, option = f"stack={spec.stack}", "stack"
            if spec.windows and (spec.stack == 1 or spec.stack < max(map(len, spec.windows.values()))):
                cause, option = "these windows", "their length"
            raise OptionError(
                f"With {cause}, a batch of {batch_size:,} samples has {frames:,} frames, and the limit is "
                f"{most:,}{' without size' * is_size_unknown}. Lower {option} or batch_size."
            )
        if (rewards := batch_size * min(spec.n_step, self._longest)) > _MOST_REWARDS:
            raise OptionError(
                f"With n_step={spec.n_step}, a batch of {batch_size:,} samples sums {rewards:,} rewards, and the limit "
                f"is {_MOST_REWARDS:,}. Lower n_step or batch_size."
            )

    def around(self, rows: Rows, spec: Spec) -> Neighbourhood:
        places = self._places[rows]
        if not spec.transitions:
            return Neighbourhood(functools.partial(self._window, rows, places[:, None]), {})
        steps, columns = self._transitions(places, spec)
        return Neighbourhood(functools.partial(self._window, rows, np.stack([places, places + steps], 1)), columns)

    def _window(self, rows: Rows, states: Rows, offsets: Sequence[int]) -> Window:
        """`states` has the place of each sample's states. The place just after a stretch means its final state."""
        own = states[:, :1, None]
        wanted, lasts = states[:, :, None] + np.asarray(offsets), self._lasts[own]
        ends = np.maximum(lasts, states[:, :, None])  # Only a final state's own window reaches the final state.
        within = np.minimum(np.maximum(wanted, self._firsts[own]), ends)
        frames = self._order[np.minimum(within, lasts)]
        for at in (at for at, offset in enumerate(offsets) if offset == 0):
            frames[:, 0, at] = rows  # Of rows that share a place, `_order` has only the first.
        if states.shape[1] > 1:
            frames = np.where(within > lasts, self._finals[frames], frames)
        return Window(frames, within != wanted)

    def _transitions(self, places: Rows, spec: Spec) -> tuple[Rows, dict[str, NDArray[Any]]]:
        """Returns how many steps the transition from each place takes, and the columns that describe it."""
        lasts = self._lasts[places]
        ends = self._order[lasts]
        # The last step counts only if its outcome is known, unless the transition starts there and has no other.
        is_closed = self._terminated[ends] | (self._finals[ends] != ends)
        steps = np.clip(lasts - places + is_closed, 1, spec.n_step)
        ahead = np.arange(steps.max())
        rewards = self._rewards[self._order[np.minimum(places[:, None] + ahead, lasts[:, None])]]
        returns = np.where(ahead < steps[:, None], rewards * spec.gamma**ahead, 0).sum(1)
        is_over = places + steps > lasts
        terminated = is_over & self._terminated[ends]
        return steps, {
            "reward": returns.astype(np.float32),
            "terminated": terminated,
            "truncated": ~terminated & (is_over | (steps < spec.n_step)),
            "discount": np.where(terminated, 0, spec.gamma**steps).astype(np.float32),
        }


def _single(numbers: dict[str, NDArray[Any]], name: str) -> NDArray[Any]:
    if numbers[name].size != len(numbers[name]):
        raise OptionError(f"For stacks and transitions, {name!r} must have one number in each row. Replace it.")
    return numbers[name].ravel()
