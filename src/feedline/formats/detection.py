"""Detecting the format of a path, and calling that format's reader."""

import itertools
import os

from feedline.core import account, urls
from feedline.core.errors import DataError, listed, shown
from feedline.core.files import has_image_extension
from feedline.formats import archives, folder, paths, pattern, readers, registry, runs
from feedline.formats.events import source as events
from feedline.formats.options import SourceOptions
from feedline.formats.readers import Part
from feedline.formats.registry import FORMATS
from feedline.storage import filesystem, unpacking

_RECORDINGS = ("tub", "udacity")
_ENTRIES_INSPECTED = 256


def _is_recording(path: str) -> bool:
    return any(registry.module(name).recognizes(path) for name in _RECORDINGS)


def is_a_source(path: str) -> bool:
    """Whether the path is a dataset rather than an image. If its extension says so, it need not exist."""
    name = urls.without_query(path).lower()
    endings = [ending for format in FORMATS for ending in getattr(registry.module(format), "ENDINGS", ())]
    has_known_ending = unpacking.is_named_as_tar(name) or name.endswith((".zip", *endings))
    return has_known_ending or filesystem.is_folder(path) or events.recognizes(path)


def parts_at(path: str, options: SourceOptions) -> list[Part]:
    is_url, format = urls.is_url(path), options.format
    if not filesystem.exists(path):
        if not pattern.is_pattern(path):
            if is_url:
                filesystem.listings().raise_if_denied(path)
            where = "" if is_url or os.path.isabs(path) else f" (looking from {shown(os.getcwd())})"
            raise DataError(f"{shown(path) or repr(path)} does not exist{where}. Correct the path.")
        return _parts_of_glob(path, options)
    if is_url and filesystem.is_folder(path):
        filesystem.expect([path], deep=True)
    if content := archives.opened(path, options):
        return parts_at(content, options) if isinstance(content, str) else [content]
    if format is None and filesystem.is_folder(path):  # Some formats' folders look like folders of images or shards.
        special = itertools.takewhile(lambda name: name != "folder", FORMATS)
        format = next((name for name in special if registry.module(name).recognizes(path)), None)
    if format and format not in ("folder", "webdataset") and registry.module(format).recognizes(path):
        return [readers.read(format, path, options)]
    if format != "folder" and (inside := _sources_in_folder(path)):
        return _parts_at_each(inside, options)
    if format is None and paths.is_image_file(path):
        return [readers.finished(Part("", path, paths.read([path])), options)]
    format = format or next((name for name in FORMATS if registry.module(name).recognizes(path)), None)
    if format is None:
        readers.check_url(path, None)
        raise DataError(
            f"{shown(path)} is not in a format that Feedline reads. Give a folder of images, a manifest, a tub, a "
            "Udacity log, tar shards, an event log, recorded runs, a glob or a list of paths."
        )
    try:
        return [readers.read(format, path, options)]
    except folder.NoImages as error:
        if is_url:
            raise DataError(f"{error} {readers.NOT_BY_URL}") from None
        files = folder.all_files(path)
        if found := list(filter(runs.has_known_ending, files)) or [
            each for each in files if events.recognizes(each) and not events.is_torn_tail(each)
        ]:
            return parts_of(found, options.without("format"))
        raise


def parts_of(paths: list[str], options: SourceOptions) -> list[Part]:
    if all(map(runs.has_known_ending, paths)) and all(map(os.path.isfile, paths)):  # They may be chunks of one run.
        return [readers.finished(Part("runs", paths[0], runs.of_files(paths)), options)]
    return _parts_at_each(paths, options)


def _parts_at_each(paths: list[str], options: SourceOptions) -> list[Part]:
    return [part for parts in filesystem.each(lambda path: parts_at(path, options), paths) for part in parts]


def _parts_of_glob(glob: str, options: SourceOptions) -> list[Part]:
    """The images that a glob matches or, if it matches none, the sources that it matches."""
    expanded = pattern.expand_braces(glob)
    if not any(map(pattern.has_wildcard, expanded)) and not any(map(has_image_extension, expanded)):
        return parts_of(expanded, options)
    if catalog := pattern.images(glob):
        return [readers.finished(Part("glob", glob, catalog), options)]
    found = [
        each
        for each in pattern.others(glob)
        if not events.is_torn_tail(each)
        and is_a_source(each)
        and (not filesystem.is_folder(each) or _is_recording(each))
    ]
    if not found:
        raise DataError(f'No image matches {shown(glob)}. A glob names the files themselves, as in "photos/**/*.jpg".')
    return parts_of(found, options)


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
            account.doubt(
                f"{shown(path)} holds recordings. These other folders in it are left out: {listed(others, 5)}."
            )
        return found
    if any(map(filesystem.is_folder, some)):
        return []
    return [os.path.join(path, name) for name in sorted(folder.entries(path)) if unpacking.is_named_as_tar(name)]
