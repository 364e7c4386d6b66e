"""Which files to read, and which of their rows make each episode."""

import itertools

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import shown
from feedline.formats.robots.lerobot.contents import Finder, numbers_in
from feedline.formats.robots.lerobot.info import Info
from feedline.formats.robots.lerobot.meta import Listed, Meta
from feedline.formats.robots.lerobot.problems import Problems, episodes_named
from feedline.formats.robots.lerobot.rows import Rows

Episodes = dict[int, NDArray[np.int64]]
"""Each episode's rows by its number, in the order of the numbers."""


def files_to_read(names: list[str], meta: Meta, finder: Finder, chosen: range, problems: Problems) -> list[str]:
    if meta.is_v3:
        return names
    kept = []
    for name in names:
        if not (number := numbers_in(name.rpartition("/")[2], 1)) or finder.find(number) != name:
            problems.add("Files that are not named as one episode's are left out: {}. Remove them.", shown(name))
        elif number[0] in chosen:
            kept.append(name)
    return kept


def episodes_of(rows: Rows, meta: Meta, finder: Finder, chosen: range, problems: Problems) -> Episodes:
    if not rows.files:
        return {}
    found = (_by_column if meta.is_v3 else _by_file)(rows, meta, finder, problems)
    steps, episodes = rows.numbers["frame_index"], {}
    for number, own in sorted(found.items()):
        if number in chosen:
            if (np.diff(steps[own]) != 1).any() and steps[own].min() >= 0:
                own = _in_order(number, own, rows, meta, finder, problems)
            episodes[number] = own
    return episodes


def _by_file(rows: Rows, meta: Meta, finder: Finder, problems: Problems) -> Episodes:
    """A file's name pairs it with its videos, so it counts for more than the column, which merging often outdates."""
    episodes, column = {}, rows.numbers["episode_index"]
    for file, (start, end) in zip(rows.files, itertools.pairwise(rows.starts.tolist()), strict=True):
        [number], own = numbers_in(file.name, 1), column[start:end]
        if len(other := own[(own != number) & (own >= 0)]):
            problems.add(
                "Where episode_index contradicts a file's name, the name is taken: {}.",
                f"{shown(file.name)} has {other[0]}",
            )
        episodes[number] = np.arange(start, end)
    return episodes


def _by_column(rows: Rows, meta: Meta, finder: Finder, problems: Problems) -> Episodes:
    column = rows.numbers["episode_index"]
    for file, (start, end) in zip(rows.files, itertools.pairwise(rows.starts.tolist()), strict=True):
        if column[start:end].min() < 0:
            own = {number: each.length for number, each in meta.episodes.items() if _file_of(each, finder) == file.name}
            if sum(own.values()) == file.rows and min(own.values()) >= 0:
                column[start:end] = np.repeat(list(own), list(own.values()))
            else:
                problems.add_file("Rows of no known episode are left out: {}.", file.name, "has no episode_index")
    order = np.argsort(column, kind="stable")
    firsts = np.flatnonzero(np.diff(column[order], prepend=-2))
    return dict(zip(column[order[firsts]].tolist(), np.split(order, firsts[1:]), strict=True))


def _file_of(listed: Listed, finder: Finder) -> str | None:
    return finder.find(listed.file) if -1 not in listed.file else None


def _in_order(
    number: int, own: NDArray[np.int64], rows: Rows, meta: Meta, finder: Finder, problems: Problems
) -> NDArray[np.int64]:
    """For an episode whose `frame_index` does not count up by one."""
    steps, files = rows.numbers["frame_index"], rows.starts.searchsorted(own, "right") - 1
    if len(np.unique(steps[own])) < len(own) and files[0] != files[-1]:
        named = _file_of(meta.episodes.get(number, Listed()), finder)
        kept = next((at for at in np.unique(files) if rows.files[at].name == named), files[0])
        problems.add(
            "Some episodes are in several files, and are read from one: {}. Remove the other files.",
            f"episode {number} from {shown(rows.files[kept].name)}",
        )
        own = own[files == kept]
    if len(np.unique(steps[own])) == len(own):
        own = own[np.argsort(steps[own])]
    if (np.diff(steps[own]) != 1).any():
        problems.add("frame_index has gaps or repeats, and the rows are taken as consecutive: {}.", f"episode {number}")
    return own


def compare(episodes: Episodes, info: Info, meta: Meta, chosen: range, problems: Problems) -> None:
    """Reports where the episodes are not those that the metadata lists."""
    expected = meta.episodes or range(min(info.total_episodes, 1 << 24))
    listed = [number for number in expected if number in chosen and meta.episodes.get(number, Listed()).length]
    if absent := [number for number in listed if number not in episodes]:
        problems.say(
            f"Only {len(listed) - len(absent):,} of its {len(listed):,} episodes are here: it lacks "
            f"{episodes_named(absent)}. Download the rest to train on all of them."
        )
    if meta.episodes and (unlisted := [number for number in episodes if number not in meta.episodes]):
        problems.say(f"The data files also hold {episodes_named(unlisted)}, which meta/ does not list.")
    for number, own in episodes.items():
        if (length := meta.episodes.get(number, Listed()).length) not in (-1, len(own)):
            problems.add(
                "Some episodes have another length than meta/ says, and all their rows are read: {}.",
                f"episode {number} has {len(own):,} rows, not {length:,}",
            )
