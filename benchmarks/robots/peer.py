"""LeRobot's side. It runs in LeRobot's environment, and answers each line of JSON with one."""

import itertools
import json
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import functional

from benchmarks.robots.timing import BATCH_SIZE, SIDE, steady


def dataset(root: str, windows: dict[str, list[int]], transform: Any = None, uint8: bool = True) -> LeRobotDataset:
    fps = json.loads(Path(root, "meta/info.json").read_text())["fps"]
    deltas = {key: [step / fps for step in steps] for key, steps in windows.items()} or None
    options = {"delta_timestamps": deltas, "image_transforms": transform, "return_uint8": uint8}
    return LeRobotDataset("local/set", root, video_backend="torchcodec", **options)


def resized(frames: torch.Tensor) -> torch.Tensor:
    """torch resizes uint8 fastest with the channels last, as torchcodec stores them. Leaving them so saves a copy."""
    return functional.resize(frames, [SIDE, SIDE], antialias=True).movedim(-3, -1)


def speed(root: str, windows: dict[str, list[int]], workers: int, seconds: float) -> Any:
    loader = DataLoader(
        dataset(root, windows, resized), BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=True
    )
    batches = (batch for _ in itertools.count() for batch in loader)
    measured, batch = steady(batches, workers, seconds)
    frames = batch[loader.dataset.meta.camera_keys[0]]
    if frames.dtype != torch.uint8 or frames.shape[-3:] != (SIDE, SIDE, 3):
        raise RuntimeError(f"LeRobot gave frames of {frames.dtype} with the shape {frames.shape}.")
    return measured


def items(root: str, windows: dict[str, list[int]], rows: list[int], file: str) -> None:
    """Saves these rows with frames of their full size. A worker decodes them: forking after decoding would crash."""
    [batch] = DataLoader(dataset(root, windows), batch_sampler=[rows], num_workers=1)
    np.savez(file, **batch)


def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("lerobot", "torchcodec", "torch")}


if __name__ == "__main__":
    for line in sys.stdin:
        request, arguments = json.loads(line)
        print(json.dumps({"speed": speed, "items": items, "versions": versions}[request](**arguments)), flush=True)
