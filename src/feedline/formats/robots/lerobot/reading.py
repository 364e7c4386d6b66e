"""Reading all of a dataset's files, and deciding which episodes and cameras it serves."""

from typing import NamedTuple

import numpy as np

from feedline.core import account
from feedline.core.catalog import Column
from feedline.core.errors import DataError, listed, shown
from feedline.core.recording import Recording
from feedline.formats.arrow import values
from feedline.formats.robots.lerobot import bookkeeping, columns, grouping, images, statistics
from feedline.formats.robots.lerobot import meta as metadata
from feedline.formats.robots.lerobot import rows as data
from feedline.formats.robots.lerobot.contents import Contents, Finder
from feedline.formats.robots.lerobot.grouping import Episodes
from feedline.formats.robots.lerobot.info import Feature, Info
from feedline.formats.robots.lerobot.meta import Meta
from feedline.formats.robots.lerobot.problems import Problems, episodes_named
from feedline.formats.robots.lerobot.rows import Rows
from feedline.formats.robots.lerobot.videos import Camera
from feedline.storage.indexes import Tick

_INCOMPLETE = "Episodes that lack a camera are left out: {}. Download what is missing."

_NO_VIDEOS = "does not exist, nor does any other video of the camera {!r}"


class Dataset(NamedTuple):
    columns: dict[str, Column]
    lengths: dict[int, int]
    """Each episode's rows, by its number."""
    recording: Recording


def read(info: Info, contents: Contents, chosen: range, tick: Tick) -> Dataset:
    """`chosen` has the numbers of the episodes to read."""
    problems = Problems(info.root)
    meta = metadata.read(info, contents, problems)
    finder = Finder(info, contents.tables, meta.is_v3)
    rows = data.read(info, grouping.files_to_read(contents.tables, meta, finder, chosen, problems), problems, tick)
    episodes = grouping.episodes_of(rows, meta, finder, chosen, problems)
    grouping.compare(episodes, info, meta, chosen, problems)
    embedded = {name: kind for file in rows.files for name, kind in file.cameras.items()}
    cameras = _cameras(
        info, contents, meta, [name for name in info.features if name not in embedded], episodes, problems
    )
    episodes = _complete(episodes, rows, list(embedded), cameras, problems)
    if not episodes:
        why = problems.paragraph() or "Check that data/ holds the Parquet files of the episodes that are meant."
        raise DataError(f"{shown(info.root)} has no episode that can be read. {why}")

    order, lengths = np.concatenate(list(episodes.values())), {number: len(own) for number, own in episodes.items()}
    numbers, texts = rows.numbers, rows.texts
    if not np.array_equal(order, np.arange(rows.starts[-1])):
        texts = {name: column.take(order) for name, column in texts.items()}
        for name in numbers:
            numbers[name] = numbers[name][order]
    bookkeeping.complete(numbers, lengths, meta, info.fps)
    frames = images.of(info, rows, list(embedded), order, tick)
    frames |= {camera.name: camera.files(lengths, numbers["timestamp"], problems, tick) for camera in cameras}
    words = {name: values.texts(column) for name, column in texts.items()}
    words["task"] = bookkeeping.tasks_of(numbers["task_index"], lengths, meta, words.get("task"), problems)

    features = {name: info.features.get(name, Feature()) for name in (*info.features, *frames)}
    depths = [name for name, kind in embedded.items() if columns.needs_full_range(name, kind, features[name])]
    observations = tuple(name for name in numbers if name.startswith("observation"))
    recording = Recording(info.fps, statistics.read(info, contents, problems), observations, tuple(depths))
    if paragraph := problems.paragraph():
        account.doubt(f"{shown(info.root)} is incomplete or contradicts its metadata. {paragraph}")
    in_order = sorted((name for name in features if name in frames), key=depths.__contains__)
    return Dataset({**{name: frames[name] for name in in_order}, **numbers, **words}, lengths, recording)


def _cameras(
    info: Info, contents: Contents, meta: Meta, names: list[str], episodes: Episodes, problems: Problems
) -> list[Camera]:
    """The cameras among these features that have videos."""
    cameras, absent, depths = [], [], []
    for name in (name for name in names if episodes and info.features[name].dtype in ("video", "image")):
        camera = Camera(name, info, meta, Finder(info, contents.videos, meta.is_v3, name))
        if contents.videos and meta.is_v3 and not meta.episodes:
            raise DataError(
                f"{shown(info.root)} has no meta/episodes/, which says where each episode is in the videos. Download "
                "it. A recording lacks it until LeRobot's finalize() has been called."
            )
        if not camera.has_any([*episodes, *meta.episodes]):
            absent.append(repr(name))
            account.fault(info.path(camera.expected(min(episodes)) or "videos"), _NO_VIDEOS.format(name))
        elif info.features[name].is_depth:
            depths.append(repr(name))
        else:
            cameras.append(camera)
    if absent:
        problems.say(f"Cameras that have no files are left out: {listed(absent)}.")
    if depths:
        problems.say(f"Depth cameras that are stored as videos are left out: {listed(depths)}.")
    return cameras


def _complete(
    episodes: Episodes, rows: Rows, embedded: list[str], cameras: list[Camera], problems: Problems
) -> Episodes:
    """The episodes that have every camera."""
    lacking: dict[tuple[str | None, str], list[int]] = {}
    for camera in cameras:
        for number in (number for number in episodes if not camera.video_of(number)):
            lacking.setdefault((camera.expected(number), "does not exist"), []).append(number)
    if odd := {at: name for at, file in enumerate(rows.files) for name in embedded if name not in file.cameras}:
        starts = rows.starts
        for number, own in episodes.items():
            for at in odd.keys() & set((starts.searchsorted(own, "right") - 1).tolist()):
                lacking.setdefault((rows.files[at].name, f"has no column {odd[at]!r}"), []).append(number)
    for (name, reason), numbers in lacking.items():
        if name is None:
            problems.add(_INCOMPLETE, f"meta/ names no video for {episodes_named(sorted(set(numbers)))}")
        else:
            problems.add_file(_INCOMPLETE, name, f"{reason}, for {episodes_named(numbers)}")
    left_out = {number for numbers in lacking.values() for number in numbers}
    return {number: own for number, own in episodes.items() if number not in left_out}
