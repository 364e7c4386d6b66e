"""A catalog of episodes that are stored as HDF5 or zarr arrays."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.core import account
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import listed, shown
from feedline.core.files import Files
from feedline.core.recording import Recording
from feedline.core.texts import Texts
from feedline.formats.robots import agreement
from feedline.formats.robots.agreement import Episode
from feedline.formats.robots.episodes import catalog_of
from feedline.formats.robots.steps import DEPTHS, PICTURES, TEXT, Frames, Steps


class Keys(NamedTuple):
    """A format's names for the parts of a step."""

    action: str
    observations: tuple[str, ...]
    """The starts of their names."""
    reward: str = ""
    terminated: str = ""
    truncated: str = ""


def catalog(
    source: str,
    found: Sequence[Episode],
    names: Keys,
    fps: Any = None,
    task: str = "",
    remedy: str = "Repair those episodes, or copy them again.",
) -> Catalog:
    episodes, keys = agreement.agreed(source, found, names.action, remedy)
    holds = {key: episodes[0].arrays[key].holds for key in keys}
    keys.sort(key=lambda key: (holds[key] != PICTURES, holds[key] != DEPTHS))
    lengths = [each.length for each in episodes]
    columns = {key: _column([each.arrays[key].part(0, each.length) for each in episodes]) for key in keys}
    last_names = collections.Counter(map(_last_name, keys))
    for key, column in columns.items():
        if isinstance(column, Files) and "/" in key and last_names[_last_name(key)] == 1:
            columns[key] = dataclasses.replace(column, aliases=(_last_name(key),))
    if task:
        columns["task"] = Texts.of_any([task] * sum(lengths))
    numbers = {key: column for key, column in columns.items() if isinstance(column, np.ndarray)}
    scalars = {key: column for key, column in numbers.items() if column.size == len(column)}
    recording = Recording(
        float(fps) if isinstance(fps, int | float | np.integer | np.floating) and 0 < fps < np.inf else None,
        observations=tuple(key for key in numbers if key.startswith(names.observations)),
        depths=tuple(key for key in keys if holds[key] == DEPTHS),
    )
    return catalog_of(
        columns,
        [each.number for each in episodes],
        lengths,
        recording,
        reward=scalars.get(names.reward),
        terminated=scalars.get(names.terminated),
        truncated=scalars.get(names.truncated),
        finals=_finals(source, episodes, holds),
    )


def _last_name(key: str) -> str:
    return key.rpartition("/")[2].casefold()


def _finals(source: str, episodes: list[Episode], holds: dict[str, str]) -> dict[str, Column]:
    """The observations after each episode's last step."""
    finals, incomplete = {}, []
    for key in holds if any(each.following for each in episodes) else ():
        lasts = [each.following[key].part(each.length - 1, each.length) for each in episodes if key in each.following]
        if sum(last.length for last in lasts if last.holds == holds[key] and not last.gaps) == len(episodes):
            finals[key] = _column(lasts)
        elif lasts:
            incomplete.append(key)
    if incomplete:
        account.doubt(
            f"In {shown(source)}, only some episodes store what follows their last step in {listed(incomplete, 3)}, "
            "so transitions do not use it. Store it in all of them."
        )
    return finals


def _column(parts: list[Steps]) -> Column:
    contents: list[Any] = [part.content for part in parts]
    if parts[0].holds == TEXT:
        texts = (each for content in contents for each in content)
        return Texts.of_any(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in texts)
    if not isinstance(contents[0], Frames):
        return np.concatenate(contents)
    names = {each.home: each.name for each in contents}
    numbers, lengths = {home: at for at, home in enumerate(names)}, [part.length for part in parts]
    of_row = np.repeat([numbers[each.home] for each in contents], lengths)
    frames = np.concatenate([each.start + np.arange(count) for each, count in zip(contents, lengths, strict=True)])
    group_starts = frames - frames % np.repeat([each.group for each in contents], lengths)
    return Files.of_sequences(list(names), list(names.values()), of_row, frames, group_starts)
