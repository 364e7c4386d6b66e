"""The arrays of an episode that is a group of an HDF5 file."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from feedline.core import account
from feedline.core.errors import BadSample
from feedline.core.files import Home
from feedline.formats.robots.agreement import Episode
from feedline.formats.robots.steps import Reader, Steps
from feedline.imaging.sequences import hdf5
from feedline.imaging.sequences.hdf5 import h5py  # type: ignore[attr-defined]

_DEEPEST = 8


def episode_in(
    parent: Any, name: str, number: int, reader: Reader, action: str, key_of: Callable[[str], str | None]
) -> Episode:
    """Reads the arrays for whose paths `key_of` gives the key that says what they hold, and those that `types` names.

    The episode has as many steps as its action has rows.
    """
    arrays: dict[str, Steps] = {}
    try:
        with hdf5.translating_errors(h5py.h5f.get_name(parent.id), "is damaged, or links to nothing"):
            for path, dataset in _datasets(h5py.h5o.open(parent.id, name.encode())):
                if (key := key_of(path) or (path if reader.is_asked_for(path) else None)) and dataset.shape:
                    arrays[path] = _steps(key, dataset, reader)
                else:
                    account.note(f"The array {path!r} is left out. To load an array of steps, name it in types=.")
    except BadSample as error:
        return Episode(number, name, 0, {}, problem=str(error))
    length = next((arrays[key].length for key in sorted(arrays) if f"{key}/".startswith(f"{action}/")), None)
    account.found(length or 0)
    return Episode(number, name, length or 0, arrays, problem=f"has no {action!r}" if length is None else "")


def _datasets(group: Any, below: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the datasets in a group and in its subgroups, with their paths, as h5py's low-level objects."""
    if not isinstance(group, h5py.h5g.GroupID) or below.count("/") > _DEEPEST:
        return
    for name in sorted(group):
        path, member = below + name.decode(errors="replace"), h5py.h5o.open(group, name)
        if isinstance(member, h5py.h5d.DatasetID):
            yield path, member
        else:
            yield from _datasets(member, path + "/")


def _steps(key: str, dataset: Any, reader: Reader) -> Steps:
    path = os.path.abspath(h5py.h5f.get_name(dataset))  # After an external link, that is another file.
    array = hdf5.Array(path, dataset)
    inside = array.name.lstrip(b"/")
    name = os.fsdecode(os.path.basename(path) + b":" + inside)
    home = Home(path, sequence=hdf5.KIND + inside)
    return reader.steps(key, array, home, name, functools.partial(array.read_from, dataset))
