"""The Parquet or Arrow files in a folder, and the split that each belongs to, by the Hugging Face Hub's conventions."""

import collections
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from feedline.core import account, urls
from feedline.core.errors import DataError, OptionError, listed, shown
from feedline.core.files import has_image_extension
from feedline.formats import splits, walking
from feedline.storage import filesystem, unpacking

ENDINGS = (".parquet", ".parq", ".pq", ".arrow", ".arrows", ".feather", ".ipc")
_SHARD = re.compile(r"(?:.*?([\w.]+))-(\d{5})-of-(\d{5})")
_NUMBERED = re.compile(r"\d{4}\.\w+")
_SAVED = {"state.json", "dataset_info.json"}
"""The files that `save_to_disk` writes beside a split's shards."""
_ILLUSTRATIONS = ("assets", "doc", "docs", "examples", "figs", "figures", "media", "samples", "static")
_PAPERWORK = re.compile(r"^(_|readme|licen[cs]e)|\.(md|txt|json|ya?ml|py|lock)$", re.IGNORECASE)
_SYNONYMS = ({"train", "training"}, {"val", "valid", "validation", "dev"}, {"test", "testing"})
_MAX_STRAY_IMAGES, _MAX_FOLDERS, _ENTRIES_INSPECTED = 16, 32, 256


class Shard(NamedTuple):
    path: str
    split: str
    """It is empty if neither the file's name nor its folders give one."""
    config: str
    """Its folders, up to the one that names the split. The Hub keeps each config of a dataset in its own."""
    partition: dict[str, str]
    """The columns that its folders give, as in year=2020/."""


class Glance(NamedTuple):
    table: str
    has_rivals: bool
    """Whether the folder has other files that could be the dataset."""


def has_known_ending(name: str) -> bool:
    return urls.without_query(name).lower().endswith(ENDINGS)


def is_named_as_a_shard(path: str) -> bool:
    name = os.path.basename(path)
    return bool(_SHARD.match(name) or _NUMBERED.fullmatch(name))


def is_named_as_a_mask(column: str) -> bool:
    return any(word in column.casefold() for word in ("label", "mask", "annotation"))


def glance(root: str) -> Glance | None:
    """Finds one table in a folder, unless the folder has tar shards or more than a few images. It lists little."""
    pending, table, pictures, others = [root], None, 0, False
    for _ in range(_MAX_FOLDERS):
        if not pending:
            break
        names = sorted(walking.entries(path := pending.pop(), _ENTRIES_INSPECTED), reverse=True)
        if os.path.basename(path).lower() not in _ILLUSTRATIONS or path == root:
            pictures += sum(map(has_image_extension, names))
        others |= any(map(has_image_extension, names))
        if pictures > _MAX_STRAY_IMAGES or any(map(unpacking.is_named_as_tar, names)):
            return None
        paths = [os.path.join(path, name) for name in names if not has_image_extension(name)]
        # Spark and Dask write a folder that is named like a file.
        folders = [each for each in paths if filesystem.is_folder(each) and not each.endswith("/lost+found")]
        files = sorted(set(paths).difference(folders))
        table = table or next(filter(has_known_ending, files), None)
        others |= any(not (has_known_ending(each) or _PAPERWORK.search(os.path.basename(each))) for each in files)
        pending += folders
    return Glance(table, others) if table else None


def shards_in(root: str, endings: tuple[str, ...]) -> list[Shard]:
    found = [path for below, _ in walking.walk(root, "") for path in _tables_in(os.path.join(root, below))]
    found = [path for path in found if path.lower().endswith(endings)] or found
    if not found:
        raise DataError(f"{shown(root)} holds no Parquet or Arrow file. Correct the path, or leave format out.")
    return [shard_at(path, os.path.join(root, "")) for path in sorted(found, key=walking.in_natural_order)]


def _tables_in(path: str) -> Iterator[str]:
    names = walking.entries(path)
    if _SAVED.issubset(names):  # The results of `map` and `shuffle` are cached beside the shards.
        names = _saved_shards(os.path.join(path, "state.json"))
    else:
        names = [name for name in names if not name.startswith("cache-") or "dataset_info.json" not in names]
    paths = (os.path.join(path, name) for name in names if has_known_ending(name))
    return (each for each in paths if not filesystem.is_folder(each))


def _saved_shards(state: str) -> list[str]:
    try:
        with filesystem.binary(state) as file:
            return [os.path.basename(each["filename"]) for each in json.load(file)["_data_files"]]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise DataError(f"{shown(state)} is damaged: it does not list the dataset's files. Copy it again.") from None


def shard_at(path: str, root: str) -> Shard:
    """`root` is the start of the path that says nothing about this file, with its last slash."""
    *folders, name = urls.without_query(path)[len(root) :].split("/")
    partition = {key: unquote(value) for key, _, value in (each.partition("=") for each in folders if "=" in each)}
    folders = [each for each in folders if "=" not in each]
    prefix = found[1] if (found := _SHARD.match(name)) else ""
    named = [at for at, each in enumerate(folders) if splits.named_in(each)]
    if "split" in partition:
        split, config = partition.pop("split"), folders
    elif splits.named_in(prefix):
        split, config = prefix, folders[:-1] if folders and splits.named_in(folders[-1]) == prefix else folders
    elif folders and (prefix == "data" or _NUMBERED.fullmatch(name)) and folders[-1] != "data":
        split, config = folders[-1], folders[:-1]
    elif named:
        split, config = folders[named[-1]], folders[: named[-1]]
    else:
        split, config = splits.named_in(name) or (prefix if prefix != "data" else ""), folders
    return Shard(path, split, "/".join(each for each in config if each != "data"), partition)


def of_one_config(root: str, shards: list[Shard], split: str | None) -> list[Shard]:
    """The shards of a folder that may be meant, in all their splits. It refuses to mix configs or splits unasked."""
    if any(each.split for each in shards) and (loose := [each.path for each in shards if not each.split]):
        account.doubt(f"These files are in no split, and are left out: {listed(loose, 3)}. Give a glob to load them.")
        shards = [each for each in shards if each.split]
    glob = os.path.join(root, "**", "*" + os.path.splitext(shards[0].path)[1])
    if len(configs := sorted({each.config or "." for each in shards})) > 1:
        raise DataError(
            f"{shown(root)} has several configs, in the folders {listed(configs, 10)}. Give one of those folders, or "
            f'"{shown(glob)}" for all of them.'
        )
    if split is None and len(names := list(dict.fromkeys(each.split for each in shards))) > 1:
        raise OptionError(
            f'{shown(root)} has the splits {listed(names, 10)}. Choose one with split=, or give "{shown(glob)}" for '
            "all of them."
        )
    return shards


def split_named(source: str, names: Sequence[str], split: str) -> str:
    """The one of `names` that `split` means. "val" also means "validation", if there is no "val"."""
    synonyms = next((each for each in _SYNONYMS if split.casefold() in each), {split.casefold()})
    matches = [name for name in names if name == split] or [name for name in names if name.casefold() in synonyms]
    matches = matches or [name for name in names if splits.named_in(name) in synonyms]
    if len(set(matches)) != 1:
        has = f"has the splits {listed(own, 10)}" if (own := sorted(set(names) - {""})) else "has no splits"
        remedy = "Choose one of those" if own else "Leave split out, or divide its rows with subset="
        raise OptionError(f"split is {split[:80]!r}, and {shown(source)} {has}. {remedy}.")
    return matches[0]


def report_missing(shards: Sequence[Shard]) -> None:
    """Names such as train-00002-of-00008 say how many shards there should be."""
    counts = collections.Counter(
        (os.path.dirname(each.path), found[1], int(found[3]))
        for each in shards
        if (found := _SHARD.match(os.path.basename(each.path)))
    )
    for (where, prefix, total), count in counts.items():
        if count < total:
            account.doubt(
                f"{shown(where)} has {count:,} of the {total:,} shards of {prefix!r}. Download the others, or give a "
                "glob to load just these."
            )
    if len({key[:2] for key in counts}) < len(counts) or any(count > key[2] for key, count in counts.items()):
        account.doubt(
            f"By their names, the shards in {shown(os.path.dirname(shards[0].path))} are of several uploads, and "
            "all are read. Remove the older ones, or give a glob."
        )
