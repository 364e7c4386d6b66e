"""Writes small LeRobot datasets, whose frames and numbers show where they are from. Videos need PyAV."""

import io
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq

from tests import videos

TOP, WRIST = "observation.images.top", "observation.images.wrist"
TASKS = ("pick up the cube", "push the T")
_TEMPLATES = {
    "v2": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}


def frame(episode, step, camera=0, size=(64, 64)):
    """RGB pixels in a grid of 4×4 dark and light cells, which are 4 bits of the episode, 10 of the step and 2 of the
    camera's number.
    """
    cells = ((episode << 12 | step << 2 | camera) >> np.arange(16) & 1).reshape(4, 4)
    rows, columns = (np.arange(length) * 4 // length for length in size)
    return np.array([[30, 20, 60], [240, 220, 190]], np.uint8)[cells[rows[:, None], columns]]


def origin(frames):
    """The episode, step and camera that uint8 frames of shape (..., H, W, 3) show, at any size, as (..., 3)."""
    frames = np.asarray(frames)
    rows, columns = ((2 * np.arange(4) + 1) * length // 8 for length in frames.shape[-3:-1])
    bits = frames[..., rows[:, None], columns, 1].reshape(*frames.shape[:-3], 16) > 127
    code = bits @ (1 << np.arange(16))
    return np.stack([code >> 12, code >> 2 & 1023, code & 3], -1)


def numbers(episode, length, start=0, fps=10):
    """An episode's columns. The state is (episode, step), and the action (episode, step, -step)."""
    steps, episodes = np.arange(length), np.full(length, episode)
    return {
        "observation.state": np.stack([episodes, steps], 1).astype(np.float32),
        "action": np.stack([episodes, steps, -steps], 1).astype(np.float32),
        "next.reward": (steps / 4).astype(np.float32),
        "next.done": steps == length - 1,
        "timestamp": (steps / fps).astype(np.float32),
        "frame_index": steps,
        "episode_index": episodes,
        "index": start + steps,
        "task_index": episodes % len(TASKS),
    }


def statistics(columns):
    def of(values):
        rows = values.reshape(len(values), -1).astype(np.float64)
        return {name: getattr(rows, name)(0).tolist() for name in ("min", "max", "mean", "std")}

    return {name: of(values) | {"count": [len(values)]} for name, values in columns.items()}


def png(pixels):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def nested(array):
    """A column of nested lists."""
    column = pa.array(array.ravel())
    for length in reversed(array.shape[1:]):
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, length, dtype=np.int32), column)
    return column


def _embedded(root, frames, names, store):
    if store == "array":
        return nested(np.stack(frames))
    files = list(map(png, frames))
    if store in ("binary", "byte lists"):
        return pa.array(files) if store == "binary" else pa.array(map(list, files), pa.list_(pa.uint8()))
    if store == "image":
        return pa.array([{"bytes": file, "path": Path(name).name} for file, name in zip(files, names, strict=True)])
    for file, name in zip(files, names, strict=True):
        _made(root / name).write_bytes(file)
    return pa.array(names if store == "text paths" else [{"bytes": None, "path": name} for name in names])


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_lines(path, records):
    _made(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def write(root, version="v3.0", lengths=(6, 4, 5), cameras=None, store="video", fps=10, per_file=2, **encoding):
    """Writes a set of the version "v2.0", "v2.1" or "v3.0", and returns its folder. Episode e has the task
    `TASKS[e % 2]`, and the last episode is the split "val".

    `cameras` has each one's height and width. `store` is "video", "image", "binary", "byte lists", "array", "paths" or
    "text paths". In v3.0, a file holds `per_file` episodes. `encoding` goes to `videos.write`.
    """
    root, is_v3, cameras = Path(root), version == "v3.0", {TOP: (64, 64)} if cameras is None else cameras
    per_file, starts, count = per_file if is_v3 else 1, np.cumsum([0, *lengths]).tolist(), len(lengths)
    data_path, video_path = _TEMPLATES[version[:2]]
    episodes = [numbers(episode, length, starts[episode], fps) for episode, length in enumerate(lengths)]
    listed = [{"episode_index": at, "tasks": [TASKS[at % 2]], "length": length} for at, length in enumerate(lengths)]
    for file, first in enumerate(range(0, count, per_file)):
        own = range(first, min(first + per_file, count))
        place = {"episode_chunk": 0, "episode_index": first, "chunk_index": 0, "file_index": file}
        columns = {name: nested(np.concatenate([episodes[at][name] for at in own])) for name in episodes[0]}
        steps = [(episode, step) for episode in own for step in range(lengths[episode])]
        for camera, (key, size) in enumerate(cameras.items()):
            frames = [frame(*each, camera, size) for each in steps]
            if store == "video":
                path = root / video_path.format(video_key=key, **place)
                videos.write(path, frames, **({"key_interval": 2, "fps": fps} | encoding))
            else:
                names = [f"images/{key}/episode_{episode:06d}/frame_{step:06d}.png" for episode, step in steps]
                columns[key] = _embedded(root, frames, names, store)
        pq.write_table(pa.table(columns), _made(root / data_path.format(**place)))
        for at in own if is_v3 else ():
            listed[at] |= {"data/chunk_index": 0, "data/file_index": file}
            listed[at] |= {"dataset_from_index": starts[at], "dataset_to_index": starts[at + 1]}
            start, end = ((each - starts[first]) / fps for each in starts[at : at + 2])
            where = {"chunk_index": 0, "file_index": file, "from_timestamp": start, "to_timestamp": end}
            listed[at] |= {f"videos/{key}/{name}": where[name] for key in cameras for name in where if store == "video"}
    kind = "video" if store == "video" else "image"
    features = {key: {"dtype": kind, "shape": [*size, 3]} for key, size in cameras.items()}
    features |= {name: {"dtype": str(each.dtype), "shape": each.shape[1:] or [1]} for name, each in episodes[0].items()}
    info = {
        "codebase_version": version,
        "fps": fps,
        "total_episodes": count,
        "total_frames": starts[-1],
        "total_tasks": len(TASKS),
        "chunks_size": 1000,
        "splits": {"train": f"0:{count - 1}", "val": f"{count - 1}:{count}"} if count > 1 else {"train": "0:1"},
        "data_path": data_path,
        "video_path": video_path if store == "video" else None,
        "features": features,
    }
    _made(root / "meta/info.json").write_text(json.dumps(info, indent=4))
    tasks = [{"task_index": at, "task": task} for at, task in enumerate(TASKS)]
    if is_v3:
        pq.write_table(pa.Table.from_pylist(listed), _made(root / "meta/episodes/chunk-000/file-000.parquet"))
        pq.write_table(pa.Table.from_pylist(tasks), root / "meta/tasks.parquet")
    else:
        _write_lines(root / "meta/episodes.jsonl", listed)
        _write_lines(root / "meta/tasks.jsonl", tasks)
    if version == "v2.1":
        own_statistics = [{"episode_index": at, "stats": statistics(each)} for at, each in enumerate(episodes)]
        _write_lines(root / "meta/episodes_stats.jsonl", own_statistics)
    else:
        whole = {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
        (root / "meta/stats.json").write_text(json.dumps(statistics(whole)))
    return root


def edit_info(root, **values):
    """Replaces keys of info.json. A function is given the old value."""
    info = json.loads((root / "meta/info.json").read_text())
    info |= {key: value(info[key]) if callable(value) else value for key, value in values.items()}
    (root / "meta/info.json").write_text(json.dumps(info))


def edit_tables(root, change, pattern="data/*/*.parquet"):
    """Rewrites each matching Parquet file as `change(table)`."""
    paths = sorted(root.glob(pattern))
    assert paths
    for path in paths:
        pq.write_table(change(pq.read_table(path)), path)
