"""Applying `split` to a source whose parts are separate folders or files."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator

from feedline.core import account, urls
from feedline.core.account import Account
from feedline.core.errors import FeedlineError, OptionError, listed, shown
from feedline.formats import class_folders, containers, labelling, media, splits, strays, walking
from feedline.formats.manifests import split_column
from feedline.formats.options import SourceOptions
from feedline.formats.readers import Part
from feedline.storage import filesystem, text

Read = Callable[[list[str], SourceOptions], list[Part]]
_PLAIN_FOLDERS = {medium.format: medium for medium in (media.IMAGES, media.VIDEOS)}
_PREFERRED = (".tar", ".tgz", ".gz", ".parquet", ".csv", ".tsv", ".jsonl", ".txt", ".json")


def in_folder(folder: str, options: SourceOptions, is_a_source: Callable[[str], bool], read: Read) -> list[Part]:
    """Reads the subfolder that `split` names, or else the files that it names, or else those rows of the manifest."""
    assert options.split
    found, manifests = walking.listing(folder), containers.manifests_in(folder)
    folders = [_unwrapped(os.path.join(folder, name)) for name in found.folders]
    files = list(filter(is_a_source, (os.path.join(folder, name) for name in sorted(found.others))))
    files = _of_one_type(files, splits.chosen(files, options.split))
    wants_a_file = asks_for_a_manifest(options)
    if splits.chosen(folders, options.split) and not (wants_a_file and splits.chosen(files, options.split)):
        if not (wants_a_file and len(manifests) == 1 and _has_a_column_of_splits(manifests[0], options)):
            parts = among(folders, options, read)
            _report_manifest_beside(parts, manifests, options)
            return parts
    elif splits.chosen(files, options.split):
        return among(files, options, read)
    if len(manifests) == 1 and _has_a_column_of_splits(manifests[0], options):
        return read(manifests, options)
    names = dict.fromkeys([*found.folders, *filter(None, map(splits.named_in, files))])
    choices = f"It has {listed(names, 10)}" if names else "Leave split out, or divide its rows with subset="
    if deeper := [each for each in folders[:20] if splits.chosen(walking.listing(each).folders, options.split)]:
        choices = f"The parts are further down, in {listed(deeper, 3)}. Load that folder"
    raise OptionError(f"split is {options.split[:80]!r}, and {shown(folder)} has no such part. {choices}.")


def asks_for_a_manifest(options: SourceOptions) -> bool:
    """Whether the options make no sense for a plain folder of images."""
    return options.format == "manifest" or bool(not options.format and (options.root or options.label))


def _unwrapped(folder: str) -> str:
    """Unpacking train.zip into a folder of its own gives train/train/."""
    name = os.path.basename(folder)
    is_doubled = splits.is_named_as_a_part(name) and walking.entries(folder, 2) == [name]
    return os.path.join(folder, name) if is_doubled else folder


def _has_a_column_of_splits(manifest: str, options: SourceOptions) -> bool:
    with contextlib.suppress(FeedlineError), account.kept_in(Account()):
        start = text.read(manifest, 4096, options.encoding).strip().partition("\n")[0]
        return any(split_column.is_named_as_one(word.strip()) for word in re.findall(r"[\w -]+", start))
    return False


def _report_manifest_beside(parts: list[Part], manifests: list[str], options: SourceOptions) -> None:
    """The labels of train/ are often in train.csv or labels.csv, and its subfolders may then be patients or videos."""
    assert options.split
    if options.format or not (medium := _PLAIN_FOLDERS.get(parts[0].kind)):
        return
    own = splits.chosen(manifests, options.split)
    if not parts[0].catalog.classes:
        shared = [each for each in manifests if not splits.is_named_as_a_part(each)]
        own += [each for each in shared if not strays.is_loose_text(each) or strays.is_named_as_data(each)]
    if own:
        account.doubt(
            f"{shown(parts[0].name)} is read as a plain folder of {medium.noun}s, so {shown(own[0])} is left out. "
            f'If the labels are there, load that file. If not, pass format="{medium.format}".'
        )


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
    if len(picked) > 1 and all(filesystem.is_folder(each) and not containers.is_recording(each) for each in picked):
        raise OptionError(
            f"split could mean {listed(list(map(os.path.basename, picked)), 5)}. Give one of those names in full."
        )
    with splits.among_others():
        parts = read(picked, rest)
        parts = [part for part in parts if part.catalog.columns] or parts  # The others are empty archives.
        others: dict[str, list[str]] = {}
        for path, name in zip(paths, splits.named_in_each(paths), strict=True):
            if name and path not in picked:
                account.note(f"Left out, since it is another split: {shown(path)}.")
                others.setdefault(name, []).append(path)
        own = sorted({name for part in parts for name in part.catalog.classes})
        # A source that declares its classes in an order of its own has the same ones in every part.
        if (
            options.classes
            or not own
            or not all(part.catalog.classes == sorted(part.catalog.classes) for part in parts)
        ):
            return parts
        theirs = [list(_classes_in(each, parts[0].kind, rest, read)) for each in others.values()]
        classes = tuple(splits.shared_classes(own, theirs))
    parts = [part._replace(catalog=labelling.with_classes(part.catalog, classes)) for part in parts]
    report_lone_classes(parts, options)
    return parts


def report_lone_classes(parts: list[Part], options: SourceOptions) -> None:
    """A folder with one class is in no doubt if another of the sources has that class among several."""
    known = {name for part in parts if len(part.catalog.classes) > 1 for name in part.catalog.classes}
    for part in parts if not (options.classes or options.format) else ():
        if part.kind in _PLAIN_FOLDERS and len(own := part.catalog.classes) == 1 and own[0] not in known:
            with media.reading(_PLAIN_FOLDERS[part.kind]):
                account.doubt(class_folders.about_one_class(part.name, own[0]))


def _classes_in(paths: list[str], kind: str, options: SourceOptions, read: Read) -> Iterator[str]:
    """The classes of one part. Each of its shards may have only some of them."""
    for path in paths:
        classes = []
        with contextlib.suppress(FeedlineError), account.kept_in(Account()):  # A test set often has no labels.
            if kind in (*_PLAIN_FOLDERS, "all-images") and filesystem.is_folder(path):
                classes = list(map(urls.name_on_disk if urls.is_web(path) else str, walking.listing(path).folders))
            else:
                classes = [name for part in read([path], options) for name in part.catalog.classes]
        yield from classes
