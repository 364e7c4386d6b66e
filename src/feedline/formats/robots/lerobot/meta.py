"""The episodes and tasks that meta/ lists."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from feedline.formats.arrow import scanning
from feedline.formats.robots.lerobot.contents import Contents, Numbers
from feedline.formats.robots.lerobot.info import Info, whole_number
from feedline.formats.robots.lerobot.problems import Problems
from feedline.storage import text
from feedline.storage.opening import opened

Record = dict[str, Any]


class Span(NamedTuple):
    """Where an episode is in a camera's videos. A time that is not given is NaN."""

    file: Numbers
    start: float
    end: float


class Listed(NamedTuple):
    """An episode as the metadata describes it. A number that is not given is -1."""

    length: int = -1
    task: str | None = None
    first_index: int = -1
    file: Numbers = (-1, -1)
    spans: dict[str, Span] | None = None
    """It is given in v3 only."""


class Meta(NamedTuple):
    is_v3: bool
    episodes: dict[int, Listed]
    tasks: dict[int, str]


def read(info: Info, contents: Contents, problems: Problems) -> Meta:
    tables, has_lines = episode_tables(contents), "meta/episodes.jsonl" in contents.meta
    is_v3 = bool(tables) if bool(tables) != has_lines else not info.version.startswith("2")
    names = tables if is_v3 else ["meta/episodes.jsonl"] * has_lines
    cameras = [name for name, feature in info.features.items() if is_v3 and feature.dtype in ("video", "image")]
    episodes = {
        number: _listed(record, cameras)
        for name in names
        for record in records(info, name, problems, lambda column: not column.startswith("stats/"))
        if (number := whole_number(record.get("episode_index"))) >= 0
    }
    of_tasks = [name for name in ("meta/tasks.jsonl", "meta/tasks.parquet") if name in contents.meta]
    tasks = _tasks(records(info, of_tasks[-1 if is_v3 else 0], problems)) if of_tasks else {}
    return Meta(is_v3, _with_first_indexes(dict(sorted(episodes.items()))), tasks)


def episode_tables(contents: Contents) -> list[str]:
    return [name for name in contents.meta if name.startswith("meta/episodes/") and name.endswith(".parquet")]


def records(info: Info, name: str, problems: Problems, wanted: Callable[[str], bool] = bool) -> Iterator[Record]:
    """The lines of a JSON Lines file, or the rows of a Parquet file with its `wanted` columns."""
    path = info.path(name)
    if name.endswith(".parquet"):
        with opened(path) as file, scanning.naming_damage(path):
            scanning.is_parquet(file, path)
            parquet = scanning.parquet_file(file)
            table = parquet.read(list(filter(wanted, parquet.schema_arrow.names)), use_threads=False)
            table.validate(full=True)
            for batch in table.to_batches(1024):
                yield from batch.to_pylist()
        return
    for number, line in enumerate(text.read(path, encoding=info.encoding).split("\n"), 1):
        record = None
        with contextlib.suppress(ValueError, RecursionError):
            record = json.loads(line)
        if isinstance(record, dict):
            yield record
        elif line.strip():
            problems.add("Damaged lines are left out: {}. Correct them.", f"line {number:,} of {name}")


def _listed(record: Record, cameras: list[str]) -> Listed:
    first, end = (whole_number(record.get(f"dataset_{name}_index")) for name in ("from", "to"))
    tasks = record.get("tasks")
    task = next(iter(tasks), None) if isinstance(tasks, list) else tasks
    spans = {
        camera: Span(file, *(_seconds(record.get(f"videos/{camera}/{name}_timestamp")) for name in ("from", "to")))
        for camera in cameras
        if -1 not in (file := _file(record, f"videos/{camera}"))
    }
    length = whole_number(record.get("length"), end - first if 0 <= first <= end else -1)
    return Listed(length, _plain(task) if isinstance(task, str) else None, first, _file(record, "data"), spans)


def _file(record: Record, kind: str) -> Numbers:
    names = ("chunk_index", "file_index")
    return tuple(whole_number(record.get(f"{kind}/{name}", record.get(f"{kind}_{name}"))) for name in names)


def _plain(task: str) -> str:
    """Without the NULs that pad a text from HDF5, and without half characters, which JSON can hold."""
    return task.replace("\0", "").encode(errors="replace").decode()


def _seconds(value: Any) -> float:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else math.nan


def _with_first_indexes(episodes: dict[int, Listed]) -> dict[int, Listed]:
    """Counts each episode's first `index` from the lengths, for as long as those are given."""
    count = 0
    for number, episode in episodes.items():
        if episode.first_index < 0:
            episodes[number] = episode = episode._replace(first_index=count)
        count = episode.first_index + episode.length if min(episode.first_index, episode.length) >= 0 else -1
    return episodes


def _tasks(found: Iterator[Record]) -> dict[int, str]:
    return {
        number: _plain(task)
        for at, record in enumerate(found)
        if isinstance(task := record.get("task", record.get("__index_level_0__")), str)
        and (number := whole_number(record.get("task_index", at))) >= 0
    }
