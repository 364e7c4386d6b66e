"""Detecting the format of a path, and calling that format's reader."""

import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.core import urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, listed, shown, warn
from feedline.core.files import has_image_extension
from feedline.formats import folder, manifest, paths, pattern, runs, shards
from feedline.formats.events import source as events
from feedline.storage import filesystem, unpacking

OnFound = Callable[[int], None]
"""A progress callback, which is called with the number of samples that have just been found."""

FORMATS = {
    "tub": "tub",
    "udacity": "udacity",
    "runs": "runs",
    "folder": "folder",
    "webdataset": "shards",
    "events": "events.source",
    "manifest": "manifest",
}
"""Each format's module, which has `recognizes(path)` and `read(path, on_found)`. The first that matches is used."""
_RECORDINGS = ("tub", "udacity")
_RECORDING_MARKERS = ("driving_log.csv", ".catalog", "meta.json")
_ENTRIES_INSPECTED = 256
_READ_BY_URL = ("folder", "webdataset", "manifest")
_NOT_BY_URL = (
    "By URL, Feedline reads folders of images, manifests and shards. Copy a tub, a Udacity log, an event log or "
    "recorded runs to a disk and load them from there, or store them as a zip."
)


class Part(NamedTuple):
    kind: str
    """The source's format. It is empty for a source that can be loaded together with any other."""
    name: str
    catalog: Catalog


def _module(format: str) -> Any:
    return importlib.import_module(f"feedline.formats.{FORMATS[format]}")


def _is_recording(path: str) -> bool:
    return any(_module(name).recognizes(path) for name in _RECORDINGS)


def is_a_source(path: str) -> bool:
    """Whether the path is a dataset rather than an image. If its extension says so, it need not exist."""
    name = urls.without_query(path).lower()
    has_known_ending = unpacking.is_named_as_tar(name) or name.endswith((".zip", *manifest.ENDINGS, *runs.ENDINGS))
    return has_known_ending or filesystem.is_folder(path) or events.recognizes(path)


def parts_at(path: str, format: str | None, on_found: OnFound) -> list[Part]:
    is_url = urls.is_url(path)
    if not filesystem.exists(path):
        if not pattern.is_pattern(path):
            if is_url:
                filesystem.listings().raise_if_denied(path)
            where = "" if is_url or os.path.isabs(path) else f" (looking from {shown(os.getcwd())})"
            raise DataError(f"{shown(path) or repr(path)} does not exist{where}. Correct the path.")
        return _parts_of_glob(path, format, on_found)
    if is_url and filesystem.is_folder(path):
        filesystem.expect([path], deep=True)
    if unpacking.is_zip(path):
        return parts_at(_innermost(unpacking.files_of_zip(path)), format, on_found)
    if format not in ("webdataset", "runs") and unpacking.is_tar(path):
        plain, members, labels = shards.listing(path)
        if (
            not format
            and any(runs.has_known_ending(name) for name, _, _ in members)
            and not any(has_image_extension(name) for name, _, _ in members)
        ):
            _refuse_by_url(path, "runs")
            return [Part("runs", path, runs.of_members(path, plain, members, on_found))]
        is_recording = any(name.endswith(_RECORDING_MARKERS) and _is_recording_marker(name) for name, _, _ in members)
        if format or is_recording or shards.are_a_folder(members):
            return parts_at(_innermost(unpacking.files_of_tar(path, plain, members)), format, on_found)
        return [Part("webdataset", path, shards.of_members(path, plain, members, labels, on_found))]
    if format != "folder" and (inside := _sources_in_folder(path)):
        return _parts_at_each(inside, format, on_found)
    if format is None and paths.is_image_file(path):
        return [Part("", path, paths.read([path]))]
    format = format or next((name for name in FORMATS if _module(name).recognizes(path)), None)
    _refuse_by_url(path, format)
    if format is None:
        raise DataError(
            f"{shown(path)} is not in a format that Feedline reads. Give a folder of images, a manifest, a tub, a "
            "Udacity log, tar shards, an event log, recorded runs, a glob or a list of paths."
        )
    try:
        return [Part(format, path, _module(format).read(path, on_found))]
    except folder.NoImages as error:
        if is_url:
            raise DataError(f"{error} {_NOT_BY_URL}") from None
        files = folder.all_files(path)
        if found := list(filter(runs.has_known_ending, files)) or [
            each for each in files if events.recognizes(each) and not events.is_torn_tail(each)
        ]:
            return parts_of(found, None, on_found)
        raise


def parts_of(paths: list[str], format: str | None, on_found: OnFound) -> list[Part]:
    if all(map(runs.has_known_ending, paths)) and all(map(os.path.isfile, paths)):  # They may be chunks of one run.
        return [Part("runs", paths[0], runs.of_files(paths, on_found))]
    return _parts_at_each(paths, format, on_found)


def _parts_at_each(paths: list[str], format: str | None, on_found: OnFound) -> list[Part]:
    return [part for parts in filesystem.each(lambda path: parts_at(path, format, on_found), paths) for part in parts]


def _refuse_by_url(path: str, format: str | None) -> None:
    if urls.is_url(path) and format not in _READ_BY_URL:
        kind = f"has the format {format!r}" if format else "is in no format that can be read there"
        raise DataError(f"{shown(path)} {kind}. {_NOT_BY_URL}")


def _is_recording_marker(name: str) -> bool:
    base = name.rpartition("/")[2]
    return base in _RECORDING_MARKERS or base.startswith("catalog_")


def _parts_of_glob(glob: str, format: str | None, on_found: OnFound) -> list[Part]:
    """The images that a glob matches or, if it matches none, the sources that it matches."""
    expanded = pattern.expand_braces(glob)
    if not any(map(pattern.has_wildcard, expanded)) and not any(map(has_image_extension, expanded)):
        return parts_of(expanded, format, on_found)
    if catalog := pattern.images(glob, on_found):
        return [Part("glob", glob, catalog)]
    found = [
        each
        for each in pattern.others(glob)
        if not events.is_torn_tail(each)
        and is_a_source(each)
        and (not filesystem.is_folder(each) or _is_recording(each))
    ]
    if not found:
        raise DataError(f'No image matches {shown(glob)}. A glob names the files themselves, as in "photos/**/*.jpg".')
    return parts_of(found, format, on_found)


def _sources_in_folder(path: str) -> list[str]:
    """The recordings or shards in a folder. The list is empty if the folder holds images or class folders."""
    if not filesystem.is_folder(path) or _is_recording(path):
        return []
    some = [os.path.join(path, name) for name in folder.entries(path, _ENTRIES_INSPECTED)]
    if any(map(has_image_extension, some)):
        return []
    if any(filesystem.is_folder(each) and _is_recording(each) for each in some):
        folders = [os.path.join(path, name) for name in folder.listing(path)[0]]
        found = list(filter(_is_recording, folders))
        if others := [os.path.basename(each) for each in folders if each not in found]:
            warn(f"{shown(path)} holds recordings. These other folders in it are left out: {listed(others, 5)}.")
        return found
    if any(map(filesystem.is_folder, some)):
        return []
    return [os.path.join(path, name) for name in sorted(folder.entries(path)) if unpacking.is_named_as_tar(name)]


def _innermost(path: str) -> str:
    """Descends while a folder's only entry is a subfolder, since archives often wrap everything in one."""
    while len(names := folder.entries(path, 2)) == 1 and filesystem.is_folder(inner := os.path.join(path, names[0])):
        path = inner
    return path
