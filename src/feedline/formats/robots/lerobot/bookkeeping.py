"""Making the bookkeeping columns that a dataset lacks, and the text of each row's task."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import listed
from feedline.core.texts import Texts
from feedline.formats.robots.lerobot.meta import Listed, Meta
from feedline.formats.robots.lerobot.problems import Problems


def complete(numbers: dict[str, NDArray[Any]], lengths: dict[int, int], meta: Meta, fps: float) -> None:
    """Fills in what `columns.not_given` has left open. The rows are those of the episodes, end to end."""
    counts = np.array(list(lengths.values()))
    starts, described = np.cumsum(counts) - counts, [meta.episodes.get(number, Listed()) for number in lengths]
    steps, firsts = np.arange(counts.sum()) - starts.repeat(counts), np.array([each.first_index for each in described])
    numbers["episode_index"] = np.repeat(list(lengths), counts)
    np.copyto(numbers["frame_index"], steps, where=numbers["frame_index"] < 0)
    np.copyto(numbers["index"], (starts if -1 in firsts else firsts).repeat(counts) + steps, where=numbers["index"] < 0)
    np.copyto(numbers["timestamp"], steps / fps, "unsafe", where=np.isnan(numbers["timestamp"]))


def tasks_of(
    indexes: NDArray[np.int64], lengths: dict[int, int], meta: Meta, stored: Texts | None, problems: Problems
) -> Texts:
    """Where the table of tasks has no text for a row, it comes from the `stored` column, or else is the episode's
    first task. Missing `indexes` are filled in.
    """
    if np.isin(indexes, list(meta.tasks)).all():
        starts = np.flatnonzero(np.diff(indexes, prepend=-1))
        runs = zip(indexes[starts].tolist(), np.diff(starts, append=len(indexes)).tolist(), strict=True)
        return Texts.of([meta.tasks[index]] * count for index, count in runs)
    of_episodes = ([meta.episodes.get(number, Listed()).task or ""] * count for number, count in lengths.items())
    others = stored.tolist() if stored else itertools.chain.from_iterable(of_episodes)
    texts = [meta.tasks.get(index, other) for index, other in zip(indexes.tolist(), others, strict=True)]
    if meta.tasks and (unknown := np.setdiff1d(indexes, [-1, *meta.tasks]).tolist()):
        problems.say(f"meta/ has no task with the task_index {listed(unknown, 5)}, so the episode's own is taken.")
    elif "" in texts:
        problems.say('Some rows have no task in meta/, and get the task "".')
    numbered = {task: index for index, task in reversed(meta.tasks.items())}
    unused = itertools.count(max([int(indexes.max()), *meta.tasks]) + 1)
    for row in np.flatnonzero(indexes < 0).tolist():
        indexes[row] = numbered[texts[row]] if texts[row] in numbered else numbered.setdefault(texts[row], next(unused))
    return Texts.of_any(texts)
