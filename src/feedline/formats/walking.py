"""Listing and walking the folders of a dataset, on a disk or by URL. Hidden entries are never reported."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from feedline.core import urls
from feedline.core.errors import DataError, shown
from feedline.core.files import EXTENSIONS
from feedline.formats.paths import is_hidden
from feedline.storage import filesystem

Extensions = tuple[str, ...]


class Listing(NamedTuple):
    folders: list[str]
    images: list[str]
    """Both are sorted."""
    others: list[str]
    broken_links: list[str]
    """One that is named like an image counts as an image instead, and is a bad sample."""


def entries(folder: str, most: int | None = None) -> list[str]:
    """The names of up to `most` entries of a folder, unsorted."""
    if urls.is_url(folder):
        names = itertools.chain(*filesystem.listings().listing(folder))
        return list(itertools.islice(itertools.filterfalse(is_hidden, names), most))
    try:
        with os.scandir(folder) as found:
            return list(itertools.islice((entry.name for entry in found if not is_hidden(entry.name)), most))
    except OSError as error:
        raise _unlistable(folder, error) from None


def all_files(folder: str) -> list[str]:
    """The paths of all files in and below a folder that are not images, in natural order."""
    paths = [os.path.join(folder, below, name) for below, found in walk(folder) for name in found.others]
    return sorted(filter(filesystem.is_file, paths), key=in_natural_order)


def in_natural_order(name: str) -> list[str | int]:
    """A sort key that puts run 9 before run 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def _unlistable(folder: str, error: OSError) -> DataError:
    return DataError(f"Cannot list {shown(folder)}: {error.strerror}. Make it readable, or move it out of the dataset.")


def listing(folder: str, extensions: Extensions = EXTENSIONS) -> Listing:
    if urls.is_url(folder):
        return _remote_listing(folder, extensions)
    folders, images, others, broken_links = found = Listing([], [], [], [])
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                try:
                    is_folder = entry.is_dir()
                except OSError:  # A symlink to itself.
                    is_folder = False
                if not is_folder and name[0] != "." and name.lower().endswith(extensions):
                    images.append(name)
                elif not is_hidden(name):
                    is_broken = not is_folder and entry.is_symlink() and not os.path.exists(entry.path)
                    (folders if is_folder else broken_links if is_broken else others).append(name)
    except OSError as error:
        raise _unlistable(folder, error) from None
    folders.sort()
    images.sort()
    return found


def _remote_listing(folder: str, extensions: Extensions) -> Listing:
    found, as_on_disk = filesystem.listings().listing(folder), urls.name_on_disk if urls.is_web(folder) else str
    folders = [name for name in found.folders if not is_hidden(as_on_disk(name))]
    files = {name for name in found.files if not is_hidden(name)}
    images = {name for name in files if name.lower().endswith(extensions)}
    return Listing(sorted(folders, key=as_on_disk), sorted(images, key=as_on_disk), list(files - images), [])


def walk(root: str, start: str = "", extensions: Extensions = EXTENSIONS) -> Iterator[tuple[str, Listing]]:
    """Yields each folder from `start` down, as a relative prefix, with its listing. It follows links but no loops."""
    pending: list[tuple[str, tuple[str, ...]]] = [(start, (filesystem.real(root),))]
    while pending:
        below, above = pending.pop()
        real = filesystem.real(os.path.join(root, below))
        if not below or not any(_contains(real, folder) for folder in above):
            yield below, (found := listing(real, extensions))
            pending += [(f"{below}{name}/", (*above, real)) for name in found.folders]


def _contains(outer: str, inner: str) -> bool:
    return (inner + "/").startswith(outer.rstrip("/") + "/")


def links_to_ancestor(root: str, name: str) -> bool:
    return _contains(filesystem.real(os.path.join(root, name)), root)
