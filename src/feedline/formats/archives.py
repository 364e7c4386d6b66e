"""Telling a tar or a zip that holds a packed folder from one that is read in place."""

import os

from feedline.core.files import has_image_extension
from feedline.formats import readers, runs, shards, walking
from feedline.formats.options import SourceOptions
from feedline.formats.readers import Part
from feedline.storage import filesystem, unpacking

_RECORDING_MARKERS = ("driving_log.csv", ".catalog", "meta.json")


def opened(path: str, options: SourceOptions) -> str | Part | None:
    """Returns the folder that an archive was unpacked into, or its samples. Returns None for any other path."""
    if unpacking.is_zip(path):
        return _innermost(unpacking.files_of_zip(path))
    if options.format in ("webdataset", "runs") or not unpacking.is_tar(path):
        return None
    plain, members, labels = shards.listing(path)
    if (
        not options.format
        and any(runs.has_known_ending(name) for name, _, _ in members)
        and not any(has_image_extension(name) for name, _, _ in members)
    ):
        readers.check_url(path, "runs")
        return readers.finished(Part("runs", path, runs.of_members(path, plain, members)), options)
    is_recording = any(name.endswith(_RECORDING_MARKERS) and _is_recording_marker(name) for name, _, _ in members)
    if options.format or is_recording or shards.are_a_folder(members):
        return _innermost(unpacking.files_of_tar(path, plain, members))
    return readers.finished(Part("webdataset", path, shards.of_members(path, plain, members, labels)), options)


def _is_recording_marker(name: str) -> bool:
    base = name.rpartition("/")[2]
    return base in _RECORDING_MARKERS or base.startswith("catalog_")


def _innermost(path: str) -> str:
    """Descends while a folder's only entry is a subfolder, since archives often wrap everything in one."""
    while len(names := walking.entries(path, 2)) == 1 and filesystem.is_folder(inner := os.path.join(path, names[0])):
        path = inner
    return path
