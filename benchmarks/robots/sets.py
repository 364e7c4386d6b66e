"""Writes a LeRobot set that repeats some episodes, each time with a Parquet file and a video of its own."""

import itertools
import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.robots.episodes import NUMBERS, Episode

CAMERA, TASK, FILES_A_CHUNK = "observation.images.top", "Repeat the demonstration.", 1000
_COUNTERS = ("frame_index", "episode_index", "index", "task_index")
_PATHS = {
    "v2.1": {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    },
    "v3.0": {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    },
}


def repeated(episodes: Sequence[Episode], *, frames: int = 0, files: int = 0) -> list[Episode]:
    """Takes the episodes in turn, until there are at least this many frames and this many files."""
    chosen, total = [], 0
    for episode in itertools.cycle(episodes):
        if total >= frames and len(chosen) >= files:
            break
        chosen.append(episode)
        total += episode.length
    return chosen


def write(
    root: Path, episodes: Sequence[Episode], version: str = "v3.0", copy: Callable[[Path, Path], Any] = shutil.copyfile
) -> Path:
    """`copy` makes each video. Links save disk space, but share their pages, which would flatter a decoder."""
    starts = np.cumsum([0, *(episode.length for episode in episodes)]).tolist()
    for number, episode in enumerate(episodes):
        chunk, file = divmod(number, FILES_A_CHUNK)
        names = {"episode_chunk": chunk, "episode_index": number, "chunk_index": chunk, "file_index": file}
        data, video = (_new(root / path.format(video_key=CAMERA, **names)) for path in _PATHS[version].values())
        pq.write_table(_rows(episode, number, starts[number]), data)
        copy(episode.video, video)
    info = {"codebase_version": version, "fps": episodes[0].fps, "features": _features(episodes[0])}
    info |= {"total_episodes": len(episodes), "total_frames": starts[-1], "total_tasks": 1}
    info |= {"chunks_size": FILES_A_CHUNK, "splits": {"train": f"0:{len(episodes)}"}, **_PATHS[version]}
    _new(root / "meta/info.json").write_text(json.dumps(info))
    listed = [{"episode_index": at, "tasks": [TASK], "length": each.length} for at, each in enumerate(episodes)]
    distinct = {episode.video: episode for episode in episodes}
    if version == "v2.1":
        stats = {video: _statistics([episode]) for video, episode in distinct.items()}
        by_episode = ({"episode_index": at, "stats": stats[each.video]} for at, each in enumerate(episodes))
        _write_lines(root / "meta/episodes_stats.jsonl", by_episode)
        _write_lines(root / "meta/episodes.jsonl", listed)
        _write_lines(root / "meta/tasks.jsonl", [{"task_index": 0, "task": TASK}])
    else:
        (root / "meta/stats.json").write_text(json.dumps(_statistics(list(distinct.values()))))
        rows = [row | _location(at, *starts[at : at + 2], info["fps"]) for at, row in enumerate(listed)]
        pq.write_table(pa.Table.from_pylist(rows), _new(root / "meta/episodes/chunk-000/file-000.parquet"))
        pd.DataFrame({"task_index": [0]}, pd.Index([TASK], name="task")).to_parquet(root / "meta/tasks.parquet")
    return root


def _rows(episode: Episode, number: int, first_row: int) -> pa.Table:
    steps = np.arange(episode.length)
    numbers = {
        name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        for name, values in episode.numbers.items()
    }
    counters = steps, np.full_like(steps, number), first_row + steps, np.zeros_like(steps)
    return pa.table(
        numbers | {"timestamp": np.float32(steps / episode.fps)} | dict(zip(_COUNTERS, counters, strict=True))
    )


def _features(episode: Episode) -> dict[str, Any]:
    with av.open(episode.video) as container:
        shape = [container.streams.video[0].height, container.streams.video[0].width, 3]
    types = dict.fromkeys((*NUMBERS, "timestamp"), "float32") | dict.fromkeys(_COUNTERS, "int64")
    widths = {name: values.shape[1] for name, values in episode.numbers.items()}
    numbers = {name: {"dtype": dtype, "shape": [widths.get(name, 1)], "names": None} for name, dtype in types.items()}
    return {CAMERA: {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}} | numbers


def _statistics(episodes: Sequence[Episode]) -> dict[str, Any]:
    columns = {name: np.concatenate([episode.numbers[name] for episode in episodes]) for name in NUMBERS}
    return {
        name: {kind: getattr(values, kind)(0).tolist() for kind in ("min", "max", "mean", "std")}
        | {"count": [len(values)]}
        for name, values in columns.items()
    }


def _location(number: int, start: int, stop: int, fps: int) -> dict[str, Any]:
    file = dict(zip(("chunk_index", "file_index"), divmod(number, FILES_A_CHUNK), strict=True))
    video = file | {"from_timestamp": 0.0, "to_timestamp": (stop - start) / fps}
    parts = {"data": file, f"videos/{CAMERA}": video, "meta/episodes": dict.fromkeys(file, 0)}
    places = {f"{part}/{key}": value for part, values in parts.items() for key, value in values.items()}
    return places | {"dataset_from_index": start, "dataset_to_index": stop}


def _write_lines(file: Path, records: Iterable[Any]) -> None:
    file.write_text("".join(json.dumps(record) + "\n" for record in records))


def _new(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
