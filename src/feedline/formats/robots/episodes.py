"""A catalog of a robot dataset's episodes, with the columns that windows and transitions need."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.core import hashing
from feedline.core.catalog import LAST, Catalog, Column, TerminalStates
from feedline.core.recording import Recording

_TAKEN = ("index", "episode", "step", "reward", "terminated", "truncated")


def catalog_of(
    columns: Mapping[str, Column],
    episodes: ArrayLike,
    lengths: ArrayLike,
    recording: Recording,
    *,
    reward: NDArray[Any] | None = None,
    terminated: NDArray[Any] | None = None,
    truncated: NDArray[Any] | None = None,
    finals: Mapping[str, Column] | None = None,
) -> Catalog:
    """`columns` has the episodes end to end, under the format's own names and with the cameras first. `episodes` has
    each one's number in the format, and `lengths` its rows, at least one.

    `reward` and the two flags have a value for each row. A flag counts only in an episode's last row, since many
    recorders keep it set for several steps. `finals` has a row for each episode: the observations after its last step.
    """
    numbers, counts = np.asarray(episodes, np.int64), np.asarray(lengths, np.int64)
    lasts, of_row = np.cumsum(counts) - 1, np.arange(len(counts)).repeat(counts)
    steps = np.arange(len(of_row)) - (lasts + 1 - counts)[of_row]
    is_last = steps == counts[of_row] - 1
    added: dict[str, Column] = {"episode": numbers[of_row], "step": steps}
    if reward is not None:
        added["reward"] = reward.reshape(len(steps)).astype(np.float32)
    for name, flags in (("terminated", terminated), ("truncated", truncated)):
        if flags is not None:
            added[name] = is_last & (flags.reshape(len(steps)) != 0)
    is_same = {name: np.array_equal(columns[name], added[name]) for name in added if name in columns}  # type: ignore[arg-type]
    own = {f"source_{name}" if name in _TAKEN and not is_same.get(name) else name: columns[name] for name in columns}
    hidden = tuple(name for name in added if name not in own)
    # Steps of the golden ratio give every split its share of even a few episodes.
    keys = (numbers + 1).astype(np.uint64) * hashing.GOLDEN
    catalog = Catalog(added | own, episode_keys=keys[of_row], recording=recording._replace(hidden=hidden))
    catalog = dataclasses.replace(catalog, columns={name: catalog.columns[name] for name in (*own, *hidden)})
    if not finals:
        return catalog
    before = {LAST + name: column[lasts] for name, column in catalog.numbers.items() if name in finals}
    states = TerminalStates(Catalog({**finals, **before}), np.where(is_last, of_row, -1))
    return dataclasses.replace(catalog, finals=states)
