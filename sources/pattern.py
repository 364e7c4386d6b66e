"""A glob: the images that match, sorted. `**` stands for any number of folders."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator

from feedline.core.errors import DataError, shown
from feedline.core.table import Table
from feedline.sources import folder, paths

_WILDCARD = re.compile(r"[*?[]")


def is_pattern(path: str) -> bool:
    return _WILDCARD.search(path) is not None


def read(pattern: str, on_found: Callable[[int], None]) -> Table:
    parts = [part for part in pattern.split("/") if part] + ([""] if pattern.endswith("/") else [])
    if parts[-1] == "**":
        parts.append("*")
    found: set[str] = set()
    for matches in _matches("/" if os.path.isabs(pattern) else "", parts):
        found.update(matches)
        on_found(len(matches))
    if not found:
        raise DataError(
            f'No image matches {shown(pattern)}. A glob names the files themselves, as in "photos/**/*.jpg".'
        )
    return paths.read(sorted(found))


def _matches(prefix: str, parts: list[str]) -> Iterator[list[str]]:
    """The standard `glob` follows symlink loops until the kernel objects, and lists each file dozens of times."""
    part, rest = parts[0], parts[1:]
    if part == "**":
        for below, _ in folder.walk(prefix or ".", ""):
            yield from _matches(prefix + below, rest)
    elif rest and (not is_pattern(part) or os.path.isdir(prefix + part)):
        yield from _matches(f"{prefix}{part}/", rest)
    elif os.path.isdir(prefix or "."):
        folders, images = folder.listing(prefix or ".")
        if rest:
            for name in fnmatch.filter(folders, part):
                yield from _matches(f"{prefix}{name}/", rest)
        else:
            yield [prefix + name for name in fnmatch.filter(images, part)]
