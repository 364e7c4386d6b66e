"""The stored statistics. Those of single episodes are merged by their counts, as LeRobot merges them."""

import collections
import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import DataError
from feedline.formats.robots.lerobot import meta
from feedline.formats.robots.lerobot.contents import Contents
from feedline.formats.robots.lerobot.info import Info, as_a_dict, json_in
from feedline.formats.robots.lerobot.problems import Problems

Statistics = dict[str, dict[str, Any]]
_WHOLE, _BY_EPISODE = "meta/stats.json", "meta/episodes_stats.jsonl"


def read(info: Info, contents: Contents, problems: Problems) -> Statistics:
    try:
        if _BY_EPISODE in contents.meta and (info.version == "2.1" or _WHOLE not in contents.meta):
            found = _merged(
                (as_a_dict(each.get("stats")) for each in meta.records(info, _BY_EPISODE, problems)), problems
            )
        elif _WHOLE in contents.meta:
            found = json_in(info.path(_WHOLE), info.encoding)
        else:
            found = _merged(_in_tables(info, contents, problems), problems)
    except DataError as error:
        problems.say(f"The statistics are left out: {error}")
        return {}
    return {"source_index" if column == "index" else column: _numeric(own) for column, own in found.items()}


def _numeric(statistics: Any) -> dict[str, Any]:
    kept = {}
    for name, value in as_a_dict(statistics).items():
        with contextlib.suppress(ValueError):
            if (array := np.array(value)).dtype.kind in "biuf":
                kept[name] = (array.astype(float) if name in ("mean", "std") else array).tolist()
    return kept


def _in_tables(info: Info, contents: Contents, problems: Problems) -> Iterator[Statistics]:
    for table in meta.episode_tables(contents):
        for record in meta.records(info, table, problems, lambda column: column.startswith("stats/")):
            own: Statistics = collections.defaultdict(dict)
            for key, value in record.items():
                column, _, name = key.removeprefix("stats/").rpartition("/")
                own[column][name] = value
            yield own


def _merged(episodes: Iterator[Statistics], problems: Problems) -> Statistics:
    by_column: dict[str, list[Any]] = collections.defaultdict(list)
    for episode in episodes:
        for column, own in episode.items():
            by_column[column] += [own] * bool(as_a_dict(own))
    merged: Statistics = {}
    for column, each in by_column.items():
        try:
            names = [name for name in each[0] if all(name in own for own in each)] if each else []
            stacked = {name: np.array([own[name] for own in each], float) for name in names}
            merged |= {column: _of_column(stacked)} if stacked else {}
        except (KeyError, TypeError, ValueError, OverflowError):
            problems.add("Statistics that are incomplete, or differ in shape, are left out: {}.", repr(column))
    return merged


def _of_column(stacked: dict[str, NDArray[np.float64]]) -> dict[str, NDArray[Any]]:
    means, counts = stacked["mean"], stacked["count"].reshape(len(stacked["mean"]), -1)[:, 0]
    if not counts.sum() > 0:
        raise ValueError
    mean = np.average(means, 0, counts)
    merged = {
        "min": stacked["min"].min(0),
        "max": stacked["max"].max(0),
        "mean": mean,
        "std": np.sqrt(np.average(stacked["std"] ** 2 + (means - mean) ** 2, 0, counts)),
        "count": np.array([round(counts.sum())]),
    }
    # The episodes' quantiles give only bounds for those of the whole.
    quantiles = {name: each for name, each in stacked.items() if re.fullmatch(r"q[0-9]{1,2}", name)}
    return merged | {name: each.min(0) if int(name[1:]) <= 50 else each.max(0) for name, each in quantiles.items()}
