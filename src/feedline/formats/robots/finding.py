"""Finding the HDF5 files and zarr buffers in a folder that is no dataset itself."""

import contextlib
import os

from feedline.core import urls
from feedline.formats import walking
from feedline.formats.options import SourceOptions
from feedline.formats.robots import hdf5_files, replay_buffer

FORMATS = ("robomimic", "aloha", "minari", "zarr")


def among(files: list[str]) -> list[str]:
    """Returns the robot datasets that these files are or belong to. Other data may have HDF5 files beside it too."""
    return [] if any(map(urls.is_url, files[:1])) else _buffers(files) or _known(files)


def asked_for(folder: str, options: SourceOptions) -> list[str]:
    """Returns the sources in the folder if `format` names their format, or if `split` can only mean their masks."""
    if urls.is_url(folder):
        return []
    if options.format in FORMATS:
        return _buffers(walking.all_files(folder)) if options.format == "zarr" else hdf5_files_in(folder)
    if not options.split or options.format or (found := walking.listing(folder)).folders or found.images:
        return []
    return _known([os.path.join(folder, name) for name in sorted(found.others, key=walking.in_natural_order)])


def hdf5_files_in(folder: str) -> list[str]:
    return list(filter(hdf5_files.is_named_as_one, walking.all_files(folder)))


def _buffers(files: list[str]) -> list[str]:
    marker = f"/{replay_buffer.ENDS}/"
    folders = dict.fromkeys(path.partition(marker)[0] for path in files if marker in path)
    return [*folders] or [path for path in files if path.lower().endswith(".zip") and replay_buffer.recognizes(path)]


def _known(files: list[str]) -> list[str]:
    found = list(filter(hdf5_files.is_named_as_one, files))
    with contextlib.suppress(ImportError):
        return found if hdf5_files.first_format(found) else []
    return []
