"""A WebDataset shard. A sample is the consecutive members that share a name up to the base name's first dot."""

import os
import re
from collections.abc import Callable, Iterator

import numpy as np

from feedline.core import account, urls
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, listed, shown
from feedline.core.files import ABSENT, EXTENSIONS, UNCHECKED, Files, Home, edition, has_image_extension
from feedline.core.texts import Texts
from feedline.formats import column_types
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, remote_tar, tar, unpacking

READS_URLS = True
_MOST_COLUMNS = 64
_NO_DATA = re.compile(r"(^|/)(\.|__\w+__(/|$)|__MACOSX/)")
Sample = tuple[str, dict[str, tar.Member]]
"""The name that a sample's members share, and those members by their extension in lower case."""


def listing(path: str) -> tuple[str, list[tar.Member], tar.Labels]:
    """Returns the uncompressed tar's path, its members, and any labels that were read while it was listed."""
    plain = unpacking.plain_tar(path)
    try:
        if urls.is_url(plain):
            members, labels = remote_tar.contents(plain)
        else:
            with open(plain, "rb") as file:
                members, labels = tar.members(file, path), {}
        return plain, [member for member in members if _is_data(member[0])], labels
    except OSError as error:
        raise DataError(f"Cannot read {shown(path)}: {error.strerror}. Check the path and its permissions.") from None


def _is_data(name: str) -> bool:
    return not ((name[:1] == "." or "/." in name or "__" in name) and _NO_DATA.search(name))


def recognizes(path: str) -> bool:
    return unpacking.is_tar(path)


def read(path: str, options: SourceOptions) -> Catalog:
    return of_members(path, *listing(path))


def of_members(path: str, plain: str, members: list[tar.Member], labels: tar.Labels) -> Catalog:
    everything = list(_samples(members))
    kinds = [kind for kind in {k: 0 for _, parts in everything for k in parts} if f".{kind}".endswith(EXTENSIONS)]
    if not kinds or len(kinds) > _MOST_COLUMNS:
        raise DataError(
            f"{shown(path)} has {len(kinds) or 'no'} kinds of image. The members of a shard are named like 001.jpg and "
            "001.cls, with no dot before the extension."
        )
    image_kinds = set(kinds)
    samples = [sample for sample in everything if not image_kinds.isdisjoint(sample[1])]
    _check_adjacent(path, everything)
    if len(samples) < len(everything):
        strays = [key for key, parts in everything if image_kinds.isdisjoint(parts)]
        account.doubt(f"In {shown(path)}, these samples have no image and are left out: {listed(strays, 5)}.")
    with filesystem.binary(plain) as file:
        is_remote = urls.is_url(plain)
        current = filesystem.listings().head(plain).edition if is_remote else edition(os.fstat(file.fileno()))
        origin = urls.redacted(filesystem.absolute(path)).removesuffix("?***")
        home = Home(os.fsencode(filesystem.absolute(plain)), os.fsencode(origin), current)

        def content(offset: int, length: int) -> bytes:
            if not is_remote:
                return os.pread(file.fileno(), length, offset)
            file.seek(offset)
            return labels[offset] if offset in labels else file.read(length)

        columns: dict[str, Column] = {name: _files(home, samples, own) for name, own in _groups(kinds, samples).items()}
        if any("cls" in parts for _, parts in samples):
            columns["label"] = _labels(origin if is_remote else path, content, samples)
    account.found(len(samples))
    return Catalog.of(columns)


def _samples(members: list[tar.Member]) -> Iterator[Sample]:
    key, parts = "", dict[str, tar.Member]()
    for member in members:
        name = member[0]
        if (dot := name.find(".", name.rfind("/") + 1)) > 0:
            kind = name[dot + 1 :].lower()
            if parts and (name[:dot] != key or kind in parts):
                yield key, parts
                parts = {}
            key, parts[kind] = name[:dot], member
    if parts:
        yield key, parts


def _check_adjacent(path: str, samples: list[Sample]) -> None:
    """Raises if a sample's members are scattered. Concatenated shards may repeat a name, but with the same kinds."""
    seen: dict[str, dict[str, tar.Member]] = {}
    for key, parts in samples:
        if (earlier := seen.setdefault(key, parts)) is not parts and earlier.keys().isdisjoint(parts):
            raise DataError(
                f"In {shown(path)}, the members of {shown(key)} are not next to each other. Pack it again with "
                '"tar --sort=name".'
            )


def are_a_folder(members: list[tar.Member]) -> bool:
    """Whether the tar is no shard but a packed folder of images, with class folders or with dots in their names."""
    if not members or not all(has_image_extension(name) for name, _, _ in members):
        return False
    samples = list(_samples(members))
    if any(kind[:1].isdigit() for _, parts in samples for kind in parts):
        return True
    return len(samples) == len(members) and len({key.rpartition("/")[0] for key, _ in samples}) > 1


def _groups(kinds: list[str], samples: list[Sample]) -> dict[str, list[str]]:
    """Maps each column to its extensions. Plain extensions share the column "image", unless a sample has several."""
    plain = sorted((kind for kind in kinds if "." not in kind), key=lambda kind: EXTENSIONS.index(f".{kind}"))
    groups = {kind: [kind] for kind in (*plain, *kinds)}
    if len(plain) > 1 and any(len(parts.keys() & plain) > 1 for _, parts in samples):
        return groups
    return ({"image": plain} if plain else {}) | {kind: own for kind, own in groups.items() if kind not in plain}


def _files(home: Home, samples: list[Sample], kinds: list[str]) -> Files:
    found = [
        parts.get(kinds[0]) or next((parts[kind] for kind in kinds if kind in parts), (f"{key}.{kinds[0]}", 0, -1))
        for key, parts in samples
    ]
    places = np.array(
        [(0, offset, ABSENT if length < 0 else length, UNCHECKED) for _, offset, length in found], np.int64
    )
    aliases = tuple(kind.rpartition(".")[0] or kind for kind in kinds)
    return Files((home,), Texts.of([[name for name, _, _ in found]]), places, aliases=aliases)


def _labels(path: str, content: Callable[[int, int], bytes], samples: list[Sample]) -> Column:
    def where(row: int) -> str:
        return shown(f"{path}/{samples[row][0]}.cls")

    labels: list[str] = []
    for _, parts in samples:
        _, offset, length = parts.get("cls", ("", 0, 0))
        data = content(offset, max(0, min(length, tar.LONGEST_LABEL)))
        if not (label := data.decode("utf-8-sig", "surrogateescape").strip()):
            raise DataError(f"{where(len(labels))} is missing or empty, and other samples have a label. Add it.")
        labels.append(label)
    return column_types.column("label", labels, where)
