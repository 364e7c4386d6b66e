"""The made-up dataset, and what is asked of it."""

from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from benchmarks.job import BATCH_SIZE
from benchmarks.synthetic import make_samples
from benchmarks.workloads import WORKLOADS

_DRIVE = WORKLOADS["drive"]
OPTIONS: dict[str, Any] = {"batch_size": BATCH_SIZE, "size": _DRIVE.size}
DESCRIPTION = "Made-up {}×{} JPEGs to float32 batches of {} at {}×{}, no cache.".format(
    *_DRIVE.camera.shapes[0], BATCH_SIZE, *_DRIVE.size
)


def make_frames(folder: Path, count: int) -> list[Path]:
    """Fills a new folder with JPEGs that all differ, so that no image can pass for another."""
    camera = _DRIVE.camera
    scenes = []
    for sample in make_samples(camera, folder):
        scenes.append(simplejpeg.decode_jpeg(sample.read_bytes()))
        sample.unlink()
    paths = [folder / f"{row:06}.jpg" for row in range(count)]
    for row, path in enumerate(paths):
        shift, scene = divmod(row, len(scenes))
        pixels = np.roll(scenes[scene], shift, axis=1)
        path.write_bytes(simplejpeg.encode_jpeg(pixels, camera.quality, colorsubsampling=camera.subsampling))
    return paths
