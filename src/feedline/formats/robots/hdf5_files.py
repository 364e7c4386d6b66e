"""Telling which format an HDF5 file has. h5py is imported only once there is such a file."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from feedline.core import urls
from feedline.core.errors import BadSample, DataError, listed, shown
from feedline.storage import unpacking

ENDINGS = (".hdf5", ".h5", ".hdf")
_EXPECTED = {
    "robomimic": "data/demo_N for robomimic and LIBERO",
    "aloha": "action and observations for ALOHA",
    "minari": "episode_N for Minari",
}


def is_named_as_one(path: str) -> bool:
    return urls.without_query(path).lower().endswith(ENDINGS)


def is_one(path: str) -> bool:
    if urls.is_url(path) or not os.path.isfile(path):
        return False
    return is_named_as_one(path) or (unpacking.first_block(path) or b"").startswith(b"\x89HDF\r\n\x1a\n")


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    """Raises `BadSample` for a damaged file, whether that shows now or while it is open."""
    from feedline.imaging.sequences import hdf5

    hdf5.close_files()  # A stream of this process may have opened the file before it was changed.
    with hdf5.file_at(os.fsencode(path)) as file, hdf5.translating_errors(os.fsencode(path)):
        yield file


@contextlib.contextmanager
def required(path: str, format: str | None = None) -> Iterator[Any]:
    """Like `opened`, with a complete message for a file that is damaged or does not have this format."""
    if os.path.isdir(path):
        raise DataError(f"{shown(path)} holds no .hdf5 file. Give one, or leave format out.")
    try:
        with opened(path) as file:
            if (found := format_in(file)) is None or format not in (None, found):
                expected = _EXPECTED[format] if format else ", or ".join(_EXPECTED.values())
                remedy = "Leave format out" if found else "Load a dataset class of your own that reads it"
                raise DataError(
                    f"{shown(path)} is an HDF5 file with {listed(list(file), 5) or 'nothing'} at its top, and "
                    f"Feedline expects {expected}. {remedy}."
                )
            yield file
    except BadSample as error:
        raise DataError(f"{shown(path)} {error}. Copy or download it again.") from None


def format_in(file: Any) -> str | None:
    if "action" in file and "observations" in file:
        return "aloha"
    if hasattr(data := file.get("data"), "keys") and ("env_args" in data.attrs or numbered(data, "demo")):
        return "robomimic"
    return "minari" if numbered(file, "episode") else None


def format_of(path: str) -> str | None:
    """Returns None for what is no HDF5 file, and raises for one that no format can read."""
    if not is_one(path):
        return None
    with required(path) as file:
        return format_in(file)


def first_format(paths: Iterable[str]) -> str | None:
    """Returns the format of the first file that has one."""
    for path in paths:
        with contextlib.suppress(BadSample), opened(path) as file:
            if format := format_in(file):
                return format
    return None


def numbered(group: Iterable[str], word: str) -> list[tuple[int, str]]:
    """Returns the names like WORD_N with their numbers, in rising order."""
    matches = (re.fullmatch(word + r"_([0-9]{1,18})", name) for name in group if isinstance(name, str))
    return sorted((int(match[1]), match[0]) for match in matches if match)
