"""The folder in which a table's paths start, and where its files are when they are not there."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from feedline.core import account, urls
from feedline.core.errors import OptionError, listed, shown
from feedline.core.files import Files
from feedline.core.texts import Rows, decoded
from feedline.formats import cells, column_types, media, path_repair
from feedline.storage import filesystem

_HOLDS_IMAGES = re.compile(r".*(img|image|jpeg|photo|frame|video|clip)s?", re.IGNORECASE)
_MAX_ENTRIES, _MAX_FOLDERS, _SEARCH_PROBES = 2000, 200, 6


def exists(cell: str, folder: str) -> bool:
    """Whether the cell names a file in the folder, perhaps without its extension."""
    if not cell or "://" in cell:
        return False
    path = os.path.join(folder, cell.replace("\\", "/"))
    is_file = filesystem.listings().is_listed_as_a_file if urls.is_url(path) else os.path.isfile
    return is_file(path) or any(is_file(path + ending) for ending in media.current().usual_extensions)


def names_an_image(cell: str, folder: str) -> bool:
    return media.has_extension(cell) or exists(cell, folder)


def resolved(root: str, beside: str | None = None) -> str:
    """The folder that the option `root` names. It is relative to the working folder, or else to `beside`."""
    if urls.is_url(root) or os.path.isdir(root):
        return filesystem.real(root)
    if beside and not os.path.isabs(root):
        folder = os.path.join(beside, root)
        if urls.is_url(folder) or os.path.isdir(folder):
            return filesystem.real(folder)
    places = "" if os.path.isabs(root) else f" in {listed(dict.fromkeys(filter(None, [os.getcwd(), beside])))}"
    raise OptionError(f"root is {shown(root)}, and there is no such folder{places}. Correct it.")


def files(name: str, paths: Sequence[str], root: str, where: column_types.Where, is_given: bool) -> Files:
    """A column of images under `root`. `is_given` says that the user named that folder."""
    if urls.is_url(paths[0]):
        return path_repair.by_url(name, paths, root, where)
    return path_repair.files(name, paths, root, where, has_moved=is_given)


def implied(path: str, paths: Sequence[str], folder: str) -> str:
    """The root of a manifest that lies in `folder`, when none is given. It is that folder unless no file is there."""
    probes = [each.replace("\\", "/") for each in cells.probes(paths)]
    relative = [each for each in probes if not os.path.isabs(each) and "://" not in each]
    # The paths may start with the manifest's own folder, or with several of the folders above it.
    parts = urls.split(folder)[1].split("/")
    starts = ["/".join(parts[-count:]) + "/" for count in range(1, len(parts) + 1) if parts[-count]]
    above = [folder[: 1 - len(start)] for start in starts if any(each.startswith(start) for each in relative)]
    for other in above + [os.getcwd()] * (not urls.is_url(folder)):
        if 2 * _found(relative, other) > len(relative) and not _found(relative, folder):
            if other in above:
                account.note(f"The paths in {shown(path)} repeat its own folder, so they start in {shown(other)}.")
            else:
                account.doubt(
                    f"The files of {shown(path)} are not beside it, and are taken from the working folder. Pass "
                    'root="." if that is right, or else root= their folder.'
                )
            return filesystem.real(other)
    return folder


def _found(paths: Sequence[str], folder: str) -> int:
    return sum(exists(path, folder) for path in paths)


def elsewhere(paths: Sequence[str], folder: str) -> str:
    """A sentence that names the nearby folders in which these paths exist. It is empty if there are none."""
    some = [path for path in cells.probes(paths, _SEARCH_PROBES) if not os.path.isabs(path)]
    if urls.is_url(folder) or not some:
        return ""
    nearby = itertools.islice(_nearby(folder, has_folders="/" in some[0]), _MAX_FOLDERS)
    counts = {other: count for other in nearby if (count := _found(some, other))}
    best = [other for other, count in counts.items() if count == max(counts.values())]
    if len(best) > 1:
        return f"Files of those names are in {listed(best, 4)}: pass root= the right folder."
    return f'The files are in another folder: pass root="{shown(best[0])}".' if best else ""


def _nearby(folder: str, has_folders: bool) -> Iterator[str]:
    yield from (inside := _subfolders(folder))
    if (parent := os.path.dirname(folder.rstrip("/"))) and has_folders:
        yield parent
    yield from (each for each in _subfolders(parent) if _HOLDS_IMAGES.fullmatch(each) and each != folder)
    yield from itertools.chain.from_iterable(map(_subfolders, inside))


def _subfolders(folder: str) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        some = itertools.islice(entries, _MAX_ENTRIES)
        return sorted(each.path for each in some if not each.name.startswith(".") and each.is_dir())
    return []


def is_missing(column: Files) -> bool:
    """Whether the column's files are local and all seem to be missing."""
    some = [each for each in column.locators(_probed_rows(column)) if each.name]
    return bool(some) and not any(each.archive or each.is_remote or os.path.lexists(each.path) for each in some)


def where_else(column: Files) -> str:
    """Like `elsewhere`, for a column that is already made. It is also empty if the files are where they should be."""
    if len(column.homes) > 1 or column.is_loose or not is_missing(column):
        return ""
    return elsewhere(decoded(column.names.at(_probed_rows(column))), os.fsdecode(column.homes[0].path))


def _probed_rows(column: Files) -> Rows:
    return np.arange(0, len(column), len(column) // cells.PROBES + 1)
