"""Lays out the folders that every loader reads."""

import os
import shutil
from pathlib import Path
from typing import Any

from benchmarks.synthetic import make_samples
from benchmarks.workloads import Camera

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp"}


class Folders:
    """Makes each folder once, for all the cases that read it, from the samples given or else from made-up ones."""

    def __init__(self, root: Path, given: dict[str, list[Path] | None]) -> None:
        self._root = root
        self._given = given
        self._made_up: dict[str, list[Path]] = {}
        self._bytes: dict[Path, int] = {}

    def get(self, camera: Camera, files: int) -> tuple[Path, dict[str, Any]]:
        """The folder, and what to record about it."""
        given = self._given[camera.name]
        if not given and camera.name not in self._made_up:
            self._made_up[camera.name] = make_samples(camera, self._root / camera.name)
        samples, folder = given or self._made_up[camera.name], self._root / f"{camera.name}-{files}"
        if folder not in self._bytes:
            self._bytes[folder] = copy_samples(samples, folder, files)
        about = {"synthetic": not given, "samples": min(len(samples), files), "files": files}
        return folder, about | {"bytes": self._bytes[folder]}


def find_images(folder: Path) -> list[Path]:
    """The images anywhere under a folder, hidden files aside."""
    found = (path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in found if path.is_file())


def given_photos(folder: str) -> list[Path]:
    if not (photos := find_images(Path(folder))):
        raise SystemExit(f"--photo must be a folder with images in it, got {folder}")
    return photos


def copy_samples(samples: list[Path], folder: Path, count: int) -> int:
    """Fills a new folder with `count` files drawn evenly from the samples, and returns their bytes."""
    folder.mkdir()
    for row in range(count):
        sample = samples[row * len(samples) // count]
        # Copies and not links, which would share their pages and so fit the processor's cache.
        shutil.copyfile(sample, folder / f"{row:08}{sample.suffix.lower()}")
    # Otherwise the kernel writes the copies out during somebody's measurement.
    os.sync()
    return sum(path.stat().st_size for path in folder.iterdir())
