"""The list of formats.

A format's module has `recognizes(source)` and `read(source, options)`, which returns a `Catalog`. It may also have:

- `OPTIONS`, those of "split", "root", "label" and "types" that `read` applies itself. `formats/labelling.py` applies
  the others.
- `ENDINGS`, the extensions by which its files are told from images in a list or a glob.
- `READS_URLS = True`, if it reads through `storage/filesystem.py`.
"""

import importlib
from typing import Any

FORMATS = {
    "tub": "tub",
    "udacity": "udacity",
    "runs": "runs",
    "lerobot": "robots.lerobot.source",
    "robomimic": "robots.robomimic",
    "aloha": "robots.aloha",
    "minari": "robots.minari",
    "zarr": "robots.replay_buffer",
    "parquet": "arrow.source",
    "coco": "annotations.coco",
    "yolo": "annotations.yolo",
    "voc": "annotations.voc",
    "folder": "folder",
    "masks": "annotations.masks",
    "all-images": "all_images",
    "videos": "videos",
    "arrow": "arrow.source",
    "npy": "npy",
    "webdataset": "shards",
    "events": "events.source",
    "manifest": "manifest",
}
"""The module for each value of `format=`. A path is read by the first that recognizes it."""
IN_MEMORY = {
    "an Arrow table": "arrow.in_memory",
    "an array of images": "arrays",
    "a dict of columns": "columns",
}
"""The modules for sources that are Python objects, by the name that messages give them. The order counts here too."""


def module(format: str) -> Any:
    return importlib.import_module(f"feedline.formats.{FORMATS.get(format) or IN_MEMORY[format]}")
