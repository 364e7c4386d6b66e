"""Private. One module for each data format, each giving a `Table`."""

import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from feedline.core.errors import DataError, shown
from feedline.core.table import Table
from feedline.sources import folder, paths, pattern

Source = str | bytes | os.PathLike[str] | Iterable[Any] | Table
OnFound = Callable[[int], None]
"""Told the number of samples each time that more are found."""

# The first whose test passes reads the source.
_FORMATS: list[tuple[Callable[[str], bool], Callable[[str, OnFound], Table]]] = [
    (os.path.isdir, folder.read),
    (paths.is_image_file, paths.read_one),
    (pattern.is_pattern, pattern.read),
]


def index(source: Source, on_found: OnFound = lambda count: None) -> Table:
    """Detects the source's format and lists its samples. It opens no image."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | bytes | os.PathLike):
        path = os.path.expanduser(os.fsdecode(source))
        for recognizes, read in _FORMATS:
            if recognizes(path):
                return read(path, on_found)
        problem = "is not in a format that Feedline reads" if os.path.exists(path) else "does not exist"
        where = "" if os.path.isabs(path) else f" (looking from {shown(os.getcwd())})"
        raise DataError(
            f"{shown(path) or repr(path)} {problem}{where}. Give a folder of images, a glob or a list of paths."
        )
    # A set has another order in every process, and so would the samples.
    if isinstance(source, Iterable) and not isinstance(source, Mapping | Set):
        return paths.read(source)
    raise DataError(f"A source is a folder of images, a glob or a list of paths; got {reprlib.repr(source)}.")


def name_of(source: Source) -> str:
    """What a dataset is called unless the user names it: the last part of its path that is no wildcard."""
    if not isinstance(source, str | bytes | os.PathLike):
        return "images"
    path = os.path.abspath(os.path.expanduser(os.fsdecode(source)))
    while pattern.is_pattern(os.path.basename(path)) and not os.path.exists(path):
        path = os.path.dirname(path)
    return os.path.basename(path) or "images"
