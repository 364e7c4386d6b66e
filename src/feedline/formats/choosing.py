"""Applying `split` to a source whose parts are separate folders or files."""

import contextlib
import os
from collections.abc import Callable, Iterator

from feedline.core import account, urls
from feedline.core.account import Account
from feedline.core.errors import FeedlineError, OptionError, listed, shown
from feedline.formats import labelling, splits, walking
from feedline.formats.options import SourceOptions
from feedline.formats.readers import Part
from feedline.storage import filesystem

Read = Callable[[list[str], SourceOptions], list[Part]]
_PREFERRED = (".tar", ".tgz", ".gz", ".parquet", ".csv", ".tsv", ".jsonl", ".txt", ".json")


def in_folder(folder: str, options: SourceOptions, is_a_source: Callable[[str], bool], read: Read) -> list[Part]:
    """Reads the subfolder that `split` names, or else the files that it names."""
    assert options.split
    found = walking.listing(folder)
    folders = [os.path.join(folder, name) for name in found.folders]
    files = list(filter(is_a_source, (os.path.join(folder, name) for name in sorted(found.others))))
    files = _of_one_type(files, splits.chosen(files, options.split))
    wants_a_file = options.root or options.label or options.format == "manifest"
    for paths in (files, folders) if wants_a_file else (folders, files):
        if picked := splits.chosen(paths, options.split):
            parts = among(paths, options, read)
            if paths is folders and not any("label" in part.catalog.columns for part in parts):
                for file in splits.chosen(files, options.split)[:1]:
                    account.doubt(f"{shown(picked[0])} has no labels. If they are in {shown(file)}, load that file.")
            return parts
    names = dict.fromkeys([*found.folders, *filter(None, map(splits.named_in, files))])
    choices = f"It has {listed(names, 10)}" if names else "Leave split out, or divide its rows with subset="
    raise OptionError(f"split is {options.split[:80]!r}, and {shown(folder)} has no such part. {choices}.")


def _of_one_type(files: list[str], picked: list[str]) -> list[str]:
    """Keeps the likeliest type among the picked files, since shards have statistics beside them, and tables zips."""
    endings = {os.path.splitext(file)[1].lower() for file in picked}
    best = min(
        endings, key=lambda ending: (_PREFERRED.index(ending) if ending in _PREFERRED else 99, ending), default=""
    )
    return [file for file in files if file.lower().endswith(best)]


def among(paths: list[str], options: SourceOptions, read: Read) -> list[Part]:
    """Reads the paths that `split` names, and numbers their classes together with those of the other parts."""
    assert options.split
    picked, rest = splits.chosen(paths, options.split), options.without("split")
    if len(picked) > 1 and all(map(filesystem.is_folder, picked)):
        raise OptionError(
            f"split could mean {listed(list(map(os.path.basename, picked)), 5)}. Give one of those names in full."
        )
    with splits.choosing():
        parts = read(picked, rest)
        parts = [part for part in parts if part.catalog.columns] or parts  # The others are empty archives.
        others = [path for path in paths if path not in picked and splits.is_named_as_a_part(path)]
        for path in others:
            account.note(f"Left out, since it is another split: {shown(path)}.")
        own = sorted({name for part in parts for name in part.catalog.classes})
        # A source that declares its classes in an order of its own has the same ones in every part.
        if (
            options.classes
            or not own
            or not all(part.catalog.classes == sorted(part.catalog.classes) for part in parts)
        ):
            return parts
        classes = tuple(splits.shared_classes(own, _classes_in(others, parts[0].kind, rest, read)))
    return [part._replace(catalog=labelling.with_classes(part.catalog, classes)) for part in parts]


def _classes_in(paths: list[str], kind: str, options: SourceOptions, read: Read) -> Iterator[list[str]]:
    for path in paths:
        classes = []
        with contextlib.suppress(FeedlineError), account.kept_in(Account()):  # A test set often has no labels.
            if kind in ("folder", "all-images"):
                classes = list(map(urls.name_on_disk if urls.is_web(path) else str, walking.listing(path).folders))
            else:
                classes = [name for part in read([path], options) for name in part.catalog.classes]
        yield classes
