"""The file in which a process hands the user's transforms and datasets to its own children.

Its first line is JSON. After that come the parts of the pickles, each at a multiple of 64 bytes.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import pkgutil
import secrets
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.core.ops import Transform
from feedline.protocol.batch_layout import Parts
from feedline.protocol.messages import Factory
from feedline.system import shm

Code = Mapping[str, Parts | str]
"""For each name, a pickle or an import path such as "module:function". For a dataset, that function returns it."""
_COMPARED_AT_ONCE = 1 << 18


class Contents(NamedTuple):
    transforms: Code
    datasets: Code
    paths: list[str]
    """The parent's `sys.path`. The user's imports must find what they do there."""
    arguments: list[str]
    secret: bytes = b""
    """Workers send it with each pickle, since after a daemon's death any local process could take over its address."""


@dataclasses.dataclass
class LoadedDataset:
    dataset: Any = None
    classes: Any = ()
    secret: bytes = b""
    error: str = ""
    """The traceback, if the dataset could not be unpickled. The trainer may have another way to run it."""
    is_started: bool = False
    """Whether this worker has prepared the dataset, which it does once for all streams."""


def written(transforms: Code, datasets: Code) -> int | None:
    """Returns the descriptor of a new file, or None if there is no code to hand over."""
    if not (transforms or datasets):
        return None
    groups = [
        {name: each if isinstance(each, str) else [part.nbytes for part in each] for name, each in code.items()}
        for code in (transforms, datasets)
    ]
    paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    fd = shm.nameless_file("transforms")
    with open(fd, "wb", closefd=False) as file:
        file.write(json.dumps([*groups, paths, list(map(str, sys.argv)), secrets.token_hex(16)]).encode() + b"\n")
        for each in (*transforms.values(), *datasets.values()):
            for part in () if isinstance(each, str) else each:
                file.writelines([bytes(-file.tell() % 64), part.data])
    return fd


def contents(fd: int | None) -> Contents:
    """The parts are mapped copy-on-write, so all of a host's workers share a dataset's arrays."""
    if fd is None:
        return Contents({}, {}, [], [])
    data, header = shm.Mapping([fd], populate=False, is_private=True).array(), b""
    while b"\n" not in header:
        header = data[: 4096 + 2 * len(header)].tobytes()
    *groups, paths, arguments, secret = json.loads(header := header.partition(b"\n")[0])
    end = len(header) + 1

    def parts(sizes: list[int]) -> Iterator[Any]:
        nonlocal end
        for size in sizes:
            end += -end % 64 + size
            yield data[end - size : end]

    transforms, datasets = (
        {name: each if isinstance(each, str) else list(parts(each)) for name, each in group.items()} for group in groups
    )
    return Contents(transforms, datasets, paths, arguments, secret.encode())


def are_equal(one: Parts, other: Parts) -> bool:
    return [part.nbytes for part in one] == [part.nbytes for part in other] and all(
        np.array_equal(a[at : at + _COMPARED_AT_ONCE], b[at : at + _COMPARED_AT_ONCE])
        for a, b in zip(one, other, strict=True)
        for at in range(0, len(a), _COMPARED_AT_ONCE)
    )


@functools.cache
def loaded(fd: int | None) -> tuple[dict[str, Transform], dict[str, LoadedDataset]]:
    """Runs the user's code, once in a process. Only a worker, or the template of workers, may call it."""
    if fd is None:
        return {}, {}
    from feedline.protocol import pickling

    found = contents(fd)
    sys.path[:] = dict.fromkeys([*found.paths, *sys.path])
    if any(not isinstance(entry, str) for entry in found.datasets.values()):
        sys.argv[:] = found.arguments  # A module of the user's may parse them as it is imported.
    transforms = {}
    for name, entry in found.transforms.items():
        transforms[name] = pkgutil.resolve_name(entry) if isinstance(entry, str) else pickling.unpickled(entry)
        if isinstance(entry, str) and not callable(transforms[name]):
            raise OptionError(f"{entry} is not callable.")
    return transforms, {name: _dataset(entry, found.secret) for name, entry in found.datasets.items()}


def append(fd: int, stream: NDArray[np.uint8]) -> int:
    """Adds a new first part for the dataset's pickle, and returns its offset."""
    with open(fd, "wb", closefd=False) as file:
        offset = file.seek(0, os.SEEK_END)
        file.write(stream.data)
    return offset


def revised(fd: int, name: str, offset: int, size: int) -> LoadedDataset:
    """Loads the dataset with a first part from `append`."""
    found = contents(fd)
    parts: Any = [os.pread(fd, size, offset), *found.datasets[name][1:]]
    return _dataset(parts, found.secret)


def _dataset(entry: Parts | str, secret: bytes) -> LoadedDataset:
    from feedline.transforms import user_pickles

    if isinstance(entry, str):
        return LoadedDataset(pkgutil.resolve_name(entry)())
    try:
        return LoadedDataset(*user_pickles.unpickled_dataset(entry), secret)
    except Exception:
        return LoadedDataset(error=traceback.format_exc())


def origins(fd: int | None) -> dict[str, str]:
    """Returns, without running any transform, a text for each that is equal on hosts that have the same code."""
    found = contents(fd)
    return {name: origin(entry, found.paths) for name, entry in found.transforms.items()}


def factories(fd: int | None) -> list[Factory]:
    """Returns the datasets that are given by an import path, for other hosts to make too."""
    found = contents(fd)
    named = ((name, entry) for name, entry in found.datasets.items() if isinstance(entry, str))
    return [Factory(name, path, origin(path, found.paths)) for name, path in named]


def origin(entry: Parts | str, paths: list[str]) -> str:
    code = _source(entry.partition(":")[0], paths) if isinstance(entry, str) else entry[0].tobytes()
    digest = "no source" if code is None else f"source {hashlib.sha256(code).hexdigest()[:8]}"
    return f"{entry} with {digest}" if isinstance(entry, str) else digest


def file_of_module(module: str, paths: list[str]) -> str | None:
    """Returns the file that importing the module would run, without running it or its packages."""
    top, *rest = module.split(".")
    with contextlib.suppress(OSError, ValueError, ImportError, KeyError):
        others = (finder.find_spec(top, None) for finder in sys.meta_path if finder is not PathFinder)
        spec = PathFinder.find_spec(top, paths) or next(filter(None, others), None)
        for name in rest:
            spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
        return spec.origin if spec else None
    return None


def _source(module: str, paths: list[str]) -> bytes | None:
    with contextlib.suppress(OSError):
        return Path(file_of_module(module, paths) or "").read_bytes()
    return None
