"""Diffusion Policy's and UMI's replay buffers: a zarr group whose arrays in `data/` have all episodes end to end."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import BadSample, DataError, listed, shown
from feedline.core.files import Home
from feedline.formats import walking
from feedline.formats.options import SourceOptions
from feedline.storage import stores, unpacking

ENDS = "meta/episode_ends"
_SIGNS, _BYTES_INSPECTED = (b".zarr", b".zgroup", b"zarr.json"), 1 << 16
_NOT_OBSERVED = ("action", "reward", "done", "terminated", "truncated")
_DEEPEST = 8
_REMEDY = (
    "Copy the buffer again. If its writer has omitted chunks that hold only the fill value, as zarr 3 does by "
    "default, write it with write_empty_chunks=True."
)


def recognizes(path: str) -> bool:
    if urls.is_url(path):
        return urls.without_query(path).rstrip("/").lower().endswith(".zarr")
    if os.path.isdir(path):
        return os.path.isdir(os.path.join(path, ENDS))
    if not (unpacking.is_zip(path) and _may_be_zarr(path)):
        return False
    with contextlib.suppress(BadSample):  # The code for other zips says what is wrong with it.
        return len(_roots(stores.Zip(path))) == 1
    return False


def _may_be_zarr(path: str) -> bool:
    """Spares other zips the listing of their members. A buffer that this misses is unpacked, and read all the same."""
    with open(path, "rb") as file:
        seen = os.fsencode(os.path.basename(path)) + file.read(_BYTES_INSPECTED)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _BYTES_INSPECTED))
        seen += file.read()
    return any(sign in seen for sign in _SIGNS)


def _roots(store: stores.Zip) -> list[str]:
    folders = {name.rpartition("/")[0] for name in store.descriptions()}
    return [each.removesuffix(ENDS) for each in folders if f"/{each}".endswith(f"/{ENDS}")]


def read(path: str, options: SourceOptions) -> Catalog:
    from feedline.formats.robots import assembly, steps
    from feedline.formats.robots.agreement import Episode
    from feedline.imaging.sequences import zarr

    if not recognizes(path):
        raise DataError(f"{shown(path)} is no zarr buffer, since it has no {ENDS}. Give one, or leave format out.")
    store = stores.store_at(os.path.abspath(path))
    root = _roots(store)[0] if isinstance(store, stores.Zip) else ""
    reader, arrays = steps.Reader(options), {}
    with _naming(path, ENDS):
        ends = zarr.Array(store, root + ENDS)
        if len(ends.shape) != 1 or ends.dtype.kind not in "iuf":
            raise BadSample("is no list of numbers")
        edges = [0, *(ends.read(list(range(ends.shape[0]))).astype(np.int64).tolist() if ends.shape[0] else ())]
        if edges != sorted(edges):
            raise BadSample("does not rise")
    for key in sorted(_keys(store, root + "data/")):
        with _naming(path, f"data/{key}"):
            array = zarr.Array(store, name := f"{root}data/{key}")
        if array.shape:
            home = Home(os.fsencode(store.path), sequence=zarr.KIND + os.fsencode(name))
            arrays[key] = reader.steps(key, array, home, f"data/{key}")
    if longer := [key for key, each in arrays.items() if each.length > edges[-1]]:
        account.doubt(
            f"In {shown(path)}, the last episode ends at row {edges[-1]:,}, and {listed(longer, 3)} go on. Those "
            f"rows are left out. To use them, add their ends to {ENDS}."
        )
    account.found(edges[-1])
    episodes = [
        Episode(at, f"episode {at}", stop - start, {key: each.part(start, stop) for key, each in arrays.items()})
        for at, (start, stop) in enumerate(itertools.pairwise(edges))
    ]
    observations = tuple(key for key in arrays if not key.startswith(_NOT_OBSERVED))
    reward, done = (next((key for key in (word, word + "s") if key in arrays), "") for word in ("reward", "done"))
    keys = assembly.Keys("action", observations, reward, done or "terminated", "truncated")
    return assembly.catalog(path, episodes, keys, _fps(store, root), remedy=_REMEDY)


@contextlib.contextmanager
def _naming(path: str, array: str) -> Iterator[None]:
    try:
        yield
    except BadSample as error:
        raise DataError(f"In {shown(path)}, {shown(array)} {error}. Copy the buffer again, or write it anew.") from None


def _keys(store: stores.Store, group: str) -> Iterator[str]:
    """Yields the paths of the arrays in a group and in its subgroups, without listing any array's chunks."""
    if isinstance(store, stores.Zip):
        below = {name.rpartition("/")[0] for name in store.descriptions() if name.startswith(group)}
        yield from (each.removeprefix(group) for each in below if _is_an_array(store, each))
    elif os.path.isdir(folder := os.path.join(store.path, group)) and group.count("/") < _DEEPEST:
        found = walking.listing(folder)
        if any(name[0].isdigit() for name in found.others):  # Copying with a wildcard leaves out hidden files.
            raise DataError(f"{shown(folder)} has chunks, but no .zarray. Copy the buffer with its hidden files.")
        for name in found.folders:
            if _is_an_array(store, group + name):
                yield name
            else:
                yield from (f"{name}/{key}" for key in _keys(store, f"{group}{name}/"))


def _is_an_array(store: stores.Store, name: str) -> bool:
    if store.has(f"{name}/zarr.json"):
        return bool(_json(store, f"{name}/zarr.json").get("node_type") != "group")
    return store.has(f"{name}/.zarray")


def _fps(store: stores.Store, root: str) -> Any:
    attributes = _json(store, root + ".zattrs") or _json(store, root + "zarr.json").get("attributes")
    return attributes.get("fps") if isinstance(attributes, dict) else None


def _json(store: stores.Store, key: str) -> dict[str, Any]:
    with contextlib.suppress(BadSample, ValueError):
        if isinstance(fields := json.loads(store.read(key)), dict):
            return fields
    return {}
