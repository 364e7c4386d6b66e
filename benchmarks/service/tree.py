"""Millions of readable image paths that take little disk, named as ImageNet's are."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

PER_CLASS = 1000


def plant(root: Path, frames: Sequence[Path], parts: int, samples: int) -> Path:
    """Returns a folder of `samples` files in classes. The other parts are symbolic links to that folder.

    A class is one copy of a frame and hard links to it, as file systems limit the links to one file.
    """
    first = root / "part-0"
    for label, start in enumerate(range(0, samples, PER_CLASS)):
        copy, *links = (first / _name(row) for row in range(start, min(start + PER_CLASS, samples)))
        copy.parent.mkdir(parents=True)
        shutil.copyfile(frames[label % len(frames)], copy)
        for link in links:
            os.link(copy, link)
    for part in range(1, parts):
        (root / f"part-{part}").symlink_to(first.name)
    os.sync()  # Otherwise the kernel writes the folders out during a measurement.
    return first


def paths(root: str, parts: int, samples: int) -> list[str]:
    return [f"{root}/part-{part}/{_name(row)}" for part in range(parts) for row in range(samples)]


def _name(row: int) -> str:
    synset = f"n{1440764 + row // PER_CLASS:08}"
    return f"{synset}/{synset}_{row}.JPEG"
