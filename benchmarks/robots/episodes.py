"""The episodes that the benchmarks repeat: those of a user's LeRobot set, or made-up ones."""

import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

import av
import click
import cv2
import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

NUMBERS = ("observation.state", "action")
JOINTS, FPS = 26, 30
_FILE_NUMBERS = ("chunk_index", "file_index")


class Episode(NamedTuple):
    video: Path
    """A file that holds just this episode."""
    numbers: dict[str, NDArray[np.float32]]
    fps: int

    @property
    def length(self) -> int:
        return len(self.numbers["action"])


class Encoding(NamedTuple):
    encoder: str
    height: int
    width: int
    key_frame_interval: int
    options: dict[str, str]


AV1 = Encoding("libsvtav1", 480, 640, 2, {"crf": "30", "preset": "12"})
H264 = Encoding("libx264", 256, 256, 250, {"crf": "18", "sc_threshold": "0"})


def lerobot_folder(text: str) -> Path:
    """The type of an option that names a LeRobot set."""
    if not (Path(text) / "meta/info.json").is_file():
        raise ValueError(f"{text} is not a LeRobot set: it has no meta/info.json")
    return Path(text).resolve()


def made_up(folder: Path, encoding: Encoding, length: int, count: int = 2) -> list[Episode]:
    """A textured scene that pans as the joints swing. An action is the next state."""
    folder.mkdir(parents=True)
    rng, height, width, episodes = np.random.default_rng(0), encoding.height, encoding.width, []
    for number in range(count):
        states = np.sin(np.arange(length + 1)[:, None] * rng.uniform(0.02, 0.1, JOINTS) + rng.uniform(0, 6, JOINTS))
        coarse = (rng.normal(64, 16, (height // grain + 1, width // grain + 1, 3)) for grain in (32, 4))
        scene = sum(cv2.resize(layer, (width + 32, height + 32)) for layer in coarse).clip(0, 255).astype(np.uint8)
        with av.open(video := folder / f"{number}.mp4", "w") as container:
            options = encoding.options | {"g": str(encoding.key_frame_interval)}
            stream = container.add_stream(encoding.encoder, FPS, options, height=height, width=width)
            for top, left in (16 + 16 * states[:length, :2]).astype(int):
                pixels = np.ascontiguousarray(scene[top : top + height, left : left + width])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            container.mux(stream.encode())
        episodes.append(Episode(video, dict(zip(NUMBERS, np.float32([states[:-1], states[1:]]), strict=True)), FPS))
    return episodes


def recorded(folder: Path, source: Path, most: int = 16) -> list[Episode]:
    """The first episodes of a LeRobot set, with its first camera that has files. Feedline has no part in reading it."""
    folder.mkdir(parents=True)
    info = json.loads((source / "meta/info.json").read_text())
    cameras = [name for name in info["features"] if any(source.glob(f"videos/**/{name}/**/*.mp4"))]
    if not cameras or not set(NUMBERS) <= set(info["features"]):
        raise click.ClickException(f"{source} must have videos, and the columns {' and '.join(NUMBERS)}.")
    camera, fps, episodes = cameras[0], round(info["fps"]), []
    if info["codebase_version"].startswith("v2"):
        for file in sorted(source.glob("data/*/episode_*.parquet")):
            for video in source.glob(f"videos/*/{camera}/{file.stem}.mp4"):
                episodes.append(Episode(_cut(video, folder / video.name), _numbers(file), fps))
            if len(episodes) == most:
                break
        return episodes
    for row in pq.read_table(min(source.glob("meta/episodes/*/*.parquet")))[:most].to_pylist():
        data, joined = (
            source / info[template].format(video_key=camera, **{key: row[f"{prefix}/{key}"] for key in _FILE_NUMBERS})
            for template, prefix in (("data_path", "data"), ("video_path", f"videos/{camera}"))
        )
        start, number = row[f"videos/{camera}/from_timestamp"], row["episode_index"]
        video = _cut(joined, folder / f"{number}.mp4", start - 0.5 / fps, row["length"])
        episodes.append(Episode(video, _numbers(data, [("episode_index", "=", number)]), fps))
    return episodes


def _numbers(file: Path, filters: Any = None) -> dict[str, NDArray[np.float32]]:
    table = pq.read_table(file, columns=list(NUMBERS), filters=filters)
    return {name: np.float32(table[name].to_pylist()) for name in NUMBERS}


def _cut(source: Path, target: Path, start_seconds: float = 0, frames: int | None = None) -> Path:
    """Copies packets without decoding them. Every episode of a joined file starts with a key frame."""
    with av.open(source) as joined, av.open(target, "w") as container:
        stream = container.add_stream_from_template(joined.streams.video[0], opaque=True)
        packets = (each for each in joined.demux(video=0) if each.size and each.pts * each.time_base >= start_seconds)
        first = None
        for packet in itertools.islice(packets, frames):
            first = packet.pts if first is None else first
            packet.pts, packet.dts, packet.stream = packet.pts - first, packet.dts - first, stream
            container.mux(packet)
    return target
