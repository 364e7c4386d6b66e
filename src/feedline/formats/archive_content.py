"""The source that a tar or a zip holds: a shard that is read in place, or whatever it is unpacked into."""

import contextlib
import os

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import listed, shown
from feedline.formats import archive_classes, readers, runs, shards, strays, walking
from feedline.formats.options import SourceOptions
from feedline.formats.readers import Part
from feedline.formats.tar_index import TarIndex
from feedline.storage import extraction, unpacking

_ENTRIES_INSPECTED = 64


def of_zip(path: str, options: SourceOptions) -> str | Part:
    return _content(path, extraction.files_of_zip(path, options.encoding), options)


def of_tar(path: str, options: SourceOptions) -> str | Part:
    index = TarIndex(path)
    facts = index.facts
    for sentence in facts.doubts:
        account.doubt(f"In {shown(path)}, {sentence}")
    if facts.holds == "nothing":
        return _nothing(path)
    if options.format == "webdataset" or (not options.format and facts.holds == "samples"):
        catalog = archive_classes.with_named_class(shards.of_index(index, options), path, options)
        return readers.finished(Part("webdataset", path, catalog), options, shards.OPTIONS)
    if not options.format and facts.holds == "runs":
        readers.check_url(path, "runs")
        return readers.finished(Part("runs", path, runs.of_tar(index)), options)
    for sentence in facts.doubts_as_a_folder if not options.format else ():
        account.doubt(f"In {shown(path)}, {sentence}")
    return _content(path, extraction.files_of_tar(path, index.plain, index.listing), options)


def _nothing(path: str) -> Part:
    account.note(f"{shown(path)} holds no samples, and is left out.")
    return Part("", path, Catalog({}))


def _content(archive: str, path: str, options: SourceOptions) -> str | Part:
    """Descends through the folders that an archive wraps everything in, and past a README or the like beside them."""
    while True:
        names = sorted(walking.entries(path, _ENTRIES_INSPECTED))
        passed = [name for name in names if _is_stray(os.path.join(path, name))]
        rest = [name for name in names if name not in passed]
        if not rest and all(strays.is_paper(name) or os.path.isdir(os.path.join(path, name)) for name in passed):
            return _nothing(archive)
        inner = os.path.join(path, rest[0]) if rest else path
        is_wrapped = len(rest) == 1 and (
            os.path.isdir(inner) or unpacking.is_named_as_tar(inner) or unpacking.is_zip(inner)
        )
        if is_wrapped and os.path.isdir(inner) and any(os.path.isdir(os.path.join(path, name)) for name in passed):
            found = walking.listing(inner)  # Beside a folder of nothing but images, an empty folder is a class too.
            is_wrapped = bool(found.folders or found.others)
        if not is_wrapped or len(names) == _ENTRIES_INSPECTED or os.path.islink(inner):
            is_a_class = options.classes and archive_classes.is_among(os.path.basename(path), options.classes)
            return os.path.dirname(path) if is_a_class and not walking.listing(path).folders else path
        if options.split is not None and rest[0].casefold() == options.split.casefold():
            return path
        if passed:
            sentence = f"In {shown(archive)}, only {shown(rest[0])} is read, and not {listed(passed, 5)} beside it."
            if any(map(strays.is_named_as_data, passed)):
                account.doubt(
                    f"{sentence} To use one as a manifest, unpack the archive and load that file, with root=."
                )
            else:
                account.note(sentence)
        if not os.path.isdir(path := inner):
            return path


def _is_stray(path: str) -> bool:
    if os.path.isdir(path):
        return not walking.entries(path, 1)
    if strays.is_paper(path):
        return True
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return strays.is_loose_text(path) and not strays.names_an_image(file.read(strays.START_BYTES))
    return False
