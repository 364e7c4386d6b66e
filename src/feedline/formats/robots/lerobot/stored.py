"""One stored index for a whole dataset, which is used for as long as none of the dataset's files has changed."""

import contextvars
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.account import Account
from feedline.core.catalog import Catalog, Column
from feedline.core.files import WHOLE_FILE, Files, Home, edition
from feedline.core.recording import Recording
from feedline.core.texts import Texts
from feedline.formats.options import SourceOptions
from feedline.formats.robots import episodes
from feedline.formats.robots.lerobot import contents, info
from feedline.storage import indexes
from feedline.storage.indexes import Index

if TYPE_CHECKING:
    from feedline.formats.robots.lerobot.reading import Dataset

_VERSION = 1
"""It must change with the layout below, and with any rule by which a dataset is read."""
_FEWEST_FILES, _FEWEST_ROWS = 32, 20_000
"""A smaller dataset is read in a moment, and gets no stored index."""


def catalog_of(root: str, options: SourceOptions) -> Catalog:
    described = info.read(root, options.encoding)
    chosen = described.episodes_of(options.split) if options.split else range(2**62)
    found, counts, caller = contents.of(described), list[int](), contextvars.copy_context()
    paths = [described.path(name) for names in found for name in names]

    def count(rows: int) -> None:
        counts.append(rows)
        caller.run(account.found, rows)

    def make(tick: indexes.Tick) -> Index:
        from feedline.formats.robots.lerobot import reading  # Its imports take as long as loading a large index.

        with account.kept_in(Account(count)) as own:
            dataset = reading.read(described, found, chosen, tick)
        is_large = len(paths) >= _FEWEST_FILES or sum(dataset.lengths.values()) >= _FEWEST_ROWS
        return _index_of(dataset, own)._replace(is_worth_keeping=is_large and not _has_loose_files(dataset))

    kind = f"lerobot-{_VERSION}-{chosen.start}-{chosen.stop}-{options.encoding}"
    catalog = _catalog_of(indexes.kept(root, kind, make, paths, _has_its_copies))
    if not counts:
        account.found(len(catalog))
    return catalog


def _has_loose_files(dataset: "Dataset") -> bool:
    """Whether a column names image files. Those are not stamped, though finding them depends on which exist."""
    columns = (column for column in dataset.columns.values() if isinstance(column, Files))
    return any(column.places is None or (column.places[:, 2] == WHOLE_FILE).any() for column in columns)


def _has_its_copies(index: Index) -> bool:
    """Whether the frames that were unpacked into the cache folder are still there."""
    homes = (home for column in index.facts["columns"].values() for home in column.get("homes", ()))
    return all(os.path.exists(path) and edition(os.stat(path)) == then for path, _, then, _, _ in homes if then)


def _index_of(dataset: "Dataset", own: Account) -> Index:
    arrays: list[NDArray[Any]] = [np.array(list(dataset.lengths.items()))]

    def described(column: Column) -> dict[str, Any]:
        if isinstance(column, Files):
            assert column.places is not None
            arrays.append(column.places)
            homes = [[each if isinstance(each, int) else os.fsdecode(each) for each in home] for home in column.homes]
            return {"homes": homes, "is_loose": column.is_loose} | described(column.names)
        if isinstance(column, Texts):
            arrays.extend([column.packed, column.starts])
            return {"digest": column.digest}
        arrays.append(np.asarray(column))
        return {}

    columns = {name: described(column) for name, column in dataset.columns.items()}
    said = {"notes": own.notes, "doubts": own.doubts, "faults": own.faults}
    return Index({"columns": columns, "recording": list(dataset.recording), "account": said}, arrays)


def _column(described: dict[str, Any], arrays: Iterator[NDArray[Any]]) -> Column:
    if "homes" in described:
        homes = tuple(
            Home._make(each if isinstance(each, int) else os.fsencode(each) for each in home)
            for home in described["homes"]
        )
        places, names = next(arrays), Texts(next(arrays), next(arrays), described["digest"])
        return Files(homes, names, places, described["is_loose"])
    return Texts(next(arrays), next(arrays), described["digest"]) if described else next(arrays)


def _catalog_of(index: Index) -> Catalog:
    facts, arrays = index.facts, iter(index.arrays)
    account.adopt(Account(**facts["account"]))
    numbers, lengths = next(arrays).T
    columns = {name: _column(described, arrays) for name, described in facts["columns"].items()}
    fps, stats, observations, depths, *_ = facts["recording"]
    scalars = {name: each for name, each in columns.items() if isinstance(each, np.ndarray) and each.size == len(each)}
    recording = Recording(fps, stats, tuple(observations), tuple(depths))
    reward = scalars.get("next.reward", scalars.get("reward"))
    return episodes.catalog_of(columns, numbers, lengths, recording, reward=reward, terminated=scalars.get("next.done"))
