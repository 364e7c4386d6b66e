"""The format "lerobot": a folder with meta/info.json."""

import contextlib
import importlib
import os

from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, missing, shown
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, text

OPTIONS = ("split",)
INFO = "meta/info.json"
_BESIDE_INFO = ("tasks.jsonl", "tasks.parquet", "episodes.jsonl", "episodes")


def recognizes(path: str) -> bool:
    # At a URL, each step is answered from the listing above it, and takes no request.
    if _lacks_its_info(path):
        return True
    is_laid_out_so = filesystem.is_folder(path) and filesystem.is_folder(os.path.join(path, "meta"))
    if not (is_laid_out_so and filesystem.is_file(os.path.join(path, INFO))):
        return False
    with contextlib.suppress(DataError):
        if '"codebase_version"' in text.read(os.path.join(path, INFO), 1 << 20):
            return True
    return any(filesystem.exists(os.path.join(path, "meta", name)) for name in _BESIDE_INFO)


def _lacks_its_info(path: str) -> bool:
    """Without this, the videos of a partial download would pass for class folders."""
    if os.path.exists(os.path.join(path, INFO)) or not os.path.isdir(os.path.join(path, "videos")):
        return False
    return os.path.isdir(os.path.join(path, "data", "chunk-000"))


def read(path: str, options: SourceOptions) -> Catalog:
    if not os.path.isfile(os.path.join(path, INFO)):
        raise DataError(f"{shown(path)} has no {INFO}. Give the folder that holds meta/ and data/, or download meta/.")
    try:
        importlib.import_module("pyarrow.parquet")
    except ImportError as error:
        raise missing("Reading LeRobot datasets", "feedline[robots]", error) from None
    from feedline.formats.robots.lerobot import stored

    return stored.catalog_of(os.path.abspath(path), options)
