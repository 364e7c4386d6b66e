"""ALOHA's recordings, as ACT reads them: an HDF5 file for each episode, with raw frames or padded JPEGs."""

import os
import re
from typing import Any

from feedline.core import urls
from feedline.core.catalog import Catalog
from feedline.core.errors import BadSample, DataError, shown
from feedline.formats import walking
from feedline.formats.options import SourceOptions
from feedline.formats.robots import hdf5_files

ENDINGS = hdf5_files.ENDINGS
_EPISODE = re.compile(r"episode_?[0-9]+\.(hdf5|h5)", re.IGNORECASE)
_ENTRIES_INSPECTED = 256


def recognizes(path: str) -> bool:
    if urls.is_url(path) or not os.path.isdir(path):
        return hdf5_files.format_of(path) == "aloha"
    names = sorted(filter(_EPISODE.fullmatch, walking.entries(path, _ENTRIES_INSPECTED)))
    return hdf5_files.first_format(os.path.join(path, name) for name in names) == "aloha"


def are_episodes(paths: list[str], options: SourceOptions) -> bool:
    """Whether these files are one dataset."""
    if options.format not in (None, "aloha") or any(map(urls.is_url, paths)):
        return False
    return all(map(hdf5_files.is_named_as_one, paths)) and (options.format or hdf5_files.first_format(paths)) == "aloha"


def read(path: str, options: SourceOptions) -> Catalog:
    if not os.path.isdir(path):
        return of_files([path], options)
    found = walking.listing(path)
    names = list(filter(hdf5_files.is_named_as_one, found.others + found.broken_links))
    if not names:
        raise DataError(f"{shown(path)} holds no .hdf5 file. Give a folder of ALOHA's episodes, or leave format out.")
    return of_files([os.path.join(path, name) for name in names], options)


def of_files(paths: list[str], options: SourceOptions) -> Catalog:
    from feedline.formats.robots import agreement, assembly, hdf5_groups, steps
    from feedline.imaging.sequences.arrays import SWAPPED_FILE

    paths = sorted(map(os.path.abspath, paths), key=walking.in_natural_order)
    folder = os.path.commonpath(list(map(os.path.dirname, paths)))
    # ACT decodes with OpenCV and swaps nothing. It ignores compress_len, whose cameras are in no stated order.
    reader, episodes = steps.Reader(options, SWAPPED_FILE), []
    rates: set[Any] = set()
    for number, path in zip(_numbers(paths), paths, strict=True):
        try:
            with hdf5_files.opened(path) as file:
                episode = hdf5_groups.episode_in(file, "/", number, reader, "action", _key_of)
                rates.update(file.attrs[name] for name in ("fps", "frame_rate") if name in file.attrs)
        except BadSample as error:
            episode = agreement.Episode(number, "", 0, {}, problem=str(error))
        episodes.append(episode._replace(name=os.path.relpath(path, folder), file=path))
    keys = assembly.Keys("action", ("observations/",), "reward")
    return assembly.catalog(folder, episodes, keys, rates.pop() if len(rates) == 1 else None)


def _key_of(path: str) -> str | None:
    return path if path.startswith(("action", "base_action", "observations/")) or path == "reward" else None


def _numbers(paths: list[str]) -> list[int]:
    """The numbers in the files' names if each has its own, and otherwise their positions."""
    stems = (os.path.splitext(os.path.basename(path))[0] for path in paths)
    numbers = [int(found[-1]) for stem in stems if (found := re.findall("[0-9]{1,18}", stem))]
    return numbers if len(set(numbers)) == len(paths) else list(range(len(paths)))
