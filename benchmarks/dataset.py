"""Lays out the folder that every loader reads."""

import os
import shutil
from pathlib import Path

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp"}


def find_images(folder: Path) -> list[Path]:
    """The images anywhere under a folder, hidden files aside."""
    found = (path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in found if path.is_file())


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
