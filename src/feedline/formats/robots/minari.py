"""Minari's datasets in HDF5: a group `episode_N` for each episode, with one more observation than actions."""

import contextlib
import json
import os
from typing import Any

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.formats.options import SourceOptions
from feedline.formats.robots import hdf5_files
from feedline.storage import text

ENDINGS = hdf5_files.ENDINGS
_FILE, _METADATA = "main_data.hdf5", "metadata.json"
_SHORTEST_PICTURE = 32
"""Minari's own rule. Smaller arrays of uint8 are grids, such as MiniGrid's."""
_WANTED = ("observations", "actions", "rewards", "terminations", "truncations")


def recognizes(path: str) -> bool:
    if urls.is_url(path) or not os.path.isdir(path):
        return hdf5_files.format_of(path) == "minari"
    return os.path.lexists(_file_of(path)) or _is_metadata(os.path.join(path, "data", _METADATA))


def _is_metadata(path: str) -> bool:
    """Finds the datasets that are stored as Arrow, or whose download is incomplete, so that `read` can say so."""
    with contextlib.suppress(DataError):
        start = text.read(path, 1 << 16)
        return '"total_episodes"' in start and '"data_format"' in start
    return False


def _file_of(path: str) -> str:
    if not os.path.isdir(path):
        return path
    return own if os.path.lexists(own := os.path.join(path, _FILE)) else os.path.join(path, "data", _FILE)


def read(path: str, options: SourceOptions) -> Catalog:
    from feedline.formats.robots import assembly, hdf5_groups, steps

    if not os.path.lexists(path := _file_of(path)):
        raise DataError(f'{shown(path)} does not exist. Give a whole Minari dataset whose data_format is "hdf5".')
    reader, episodes = steps.Reader(options, shortest_picture=_SHORTEST_PICTURE), []
    with hdf5_files.required(path, "minari") as file:
        for number, name in hdf5_files.numbered(file, "episode"):
            found = hdf5_groups.episode_in(file, name, number, reader, "actions", _key_of)
            states = {key: each for key, each in found.arrays.items() if key.startswith(("observations", "infos/"))}
            before = {key: each.part(0, max(0, each.length - 1)) for key, each in states.items()}
            after = {key: each.part(1, each.length) for key, each in states.items()}
            episodes.append(found._replace(arrays={**found.arrays, **before}, following=after))
    if isinstance(stated := _stated_episodes(os.path.dirname(path)), int) and stated > len(episodes):
        account.doubt(
            f"{shown(path)} has {len(episodes):,} episodes, and its {_METADATA} lists {stated:,}. If that is not "
            "intended, download it again."
        )
    return assembly.catalog(path, episodes, assembly.Keys("actions", ("observations",), *_WANTED[2:]))


def _key_of(path: str) -> str | None:
    return path if path.partition("/")[0] in _WANTED else None


def _stated_episodes(folder: str) -> Any:
    """Nothing else is needed from the metadata, and early versions of Minari wrote none."""
    with contextlib.suppress(DataError, ValueError, AttributeError):
        return json.loads(text.read(os.path.join(folder, _METADATA))).get("total_episodes")
    return None
