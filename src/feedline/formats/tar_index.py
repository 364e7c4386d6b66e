"""What a tar holds, as found by one pass over its headers. For a large tar or a URL, this is kept on disk."""

import contextlib
import dataclasses
import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from feedline.core import urls
from feedline.core.errors import BadSample, DataError, listed, shown
from feedline.core.files import ABSENT, UNCHECKED, has_video_extension
from feedline.core.members import content_of
from feedline.core.texts import Texts
from feedline.formats import strays
from feedline.formats.tar_samples import MOST_COLUMNS, TABLES, Peek, Samples
from feedline.storage import extraction, filesystem, indexes, members, tar, unpacking
from feedline.storage.indexes import Index, Tick

_VERSION = 1
"""Raise it whenever the same tar would give another index, as after a change to `tar_samples` or to `is_hidden`."""
FEWEST_TO_KEEP = 256
_LABEL_KEY = re.compile(r"(^|[_-])(labels?|class(es)?|cls|category|target)([_-](id|idx|index|name))?$", re.IGNORECASE)
_LONGEST_JSON = 1 << 20
_ABOUT_THE_SHARD = ("meta", "metadata", "manifest", "info", "stats", "about", "notes")


@dataclasses.dataclass
class Facts:
    """The part of the index that is stored as JSON. Each note and doubt continues "In shard.tar, "."""

    holds: str
    """One of "samples", "folder", "runs" and "nothing"."""
    refusal: str = ""
    """Why the tar cannot be read as a shard. It reads on from the tar's name."""
    sparse: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    images: dict[str, tuple[list[str], str]] = dataclasses.field(default_factory=dict)
    """Each image column's suffixes, and the digest of its names."""
    others: list[str] = dataclasses.field(default_factory=list)
    """The suffixes of the other columns."""
    unused: list[str] = dataclasses.field(default_factory=list)
    """The suffixes that get no column: pickles, and the rarest if there are too many."""
    classes: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The different texts in the members with each suffix that ends in cls. A missing member counts as empty."""
    label_keys: list[str] = dataclasses.field(default_factory=list)
    """The keys in the first JSON members that are named like a label, such as "json.label"."""
    folders: int = 0
    notes: list[str] = dataclasses.field(default_factory=list)
    doubts: list[str] = dataclasses.field(default_factory=list)
    doubts_as_a_shard: list[str] = dataclasses.field(default_factory=list)
    doubts_as_a_folder: list[str] = dataclasses.field(default_factory=list)
    """These two apply unless `format` says which it is."""


class TarIndex:
    def __init__(self, path: str) -> None:
        self.path, self._scanned = path, unpacking.plain_tar(path)
        self._listing: tar.Listing | None = None
        is_small = not urls.is_url(path) and os.path.getsize(self._scanned) < FEWEST_TO_KEEP * tar.BLOCK
        index = self._made(lambda: None) if is_small else indexes.kept(path, f"tar-{_VERSION}", self._made)
        self.facts, arrays = Facts(**index.facts), iter(index.arrays)
        self.images = {
            name: (Texts(next(arrays), next(arrays), digest), next(arrays))
            for name, (_, digest) in self.facts.images.items()
        }
        """Each image column's names, and its `Files.places`."""
        self.others = {suffix: next(arrays) for suffix in self.facts.others}
        """Each other column's `Members.places`."""
        self._class_codes = {suffix: next(arrays) for suffix in self.facts.classes}
        sparse = self.facts.sparse
        self.plain = extraction.filled_in(path, self._scanned, sparse) if sparse else self._scanned
        """The path or URL that the offsets refer to."""

    def class_texts(self, suffix: str) -> list[str]:
        texts: list[str] = np.array(self.facts.classes[suffix], object)[self._class_codes[suffix]].tolist()
        return texts

    def listing(self, tick: Tick = lambda: None) -> tar.Listing:
        if self._listing is None:
            with self._opened(tick) as file:
                self._listing = tar.listing(file, self.path, tick)
        return self._listing

    @contextlib.contextmanager
    def _opened(self, tick: Tick) -> Iterator[BinaryIO]:
        try:
            with filesystem.binary(self._scanned, tick) as file:
                yield file
        except OSError as error:
            raise DataError(
                f"Cannot read {shown(self.path)}: {error.strerror}. Check the path and its permissions."
            ) from None

    def _made(self, tick: Tick) -> Index:
        listing = self.listing(tick)
        samples = Samples(listing.members)
        tick()
        with self._opened(tick) as file:

            def peek(member: tar.Member, most: int = strays.START_BYTES) -> bytes:
                file.seek(member[1])
                return file.read(max(0, min(member[2], most)))

            facts = Facts(_content(samples, peek), _refusal(samples), listing.sparse, folders=len(samples.folders))
            arrays = [] if facts.refusal else _columns(facts, samples, listing)
            for suffix in (each for each in facts.others if content_of(each) == "json"):
                first = listing.members[samples.indices([suffix]).max()]
                facts.label_keys += _label_keys(suffix, peek(first, _LONGEST_JSON))
        _account(facts, samples, listing)
        return Index(vars(facts), arrays, len(listing.members) >= FEWEST_TO_KEEP)


def _content(samples: Samples, peek: Peek) -> str:
    if samples.keys:
        return "folder" if samples.are_a_folder(peek) else "samples"
    names = [name for name in samples.stray_names if not strays.is_paper(name)]
    if any(name.lower().endswith((".pkl", ".pickle")) for name in names):
        return "runs"
    if not names:
        return "nothing"
    if any(name.lower().endswith((*TABLES, *unpacking.TAR_ENDINGS, ".zip")) for name in names):
        return "folder"
    texts = [member for member in map(samples.members.__getitem__, samples.strays) if strays.is_loose_text(member[0])]
    if len(texts) == len(names) == 1:
        return "folder" if strays.names_an_image(peek(texts[0])) else "samples"
    # A shard of audio or the like is refused before it is unpacked.
    keys = {(folder, base.partition(".")[0]) for folder, _, base in (name.rpartition("/") for name in names)}
    return "samples" if len(keys) < len(names) or len(texts) == len(names) else "folder"


def _refusal(samples: Samples) -> str:
    if not samples.image_suffixes and any(map(has_video_extension, samples.stray_names)):
        return (
            " is a shard of videos, and videos cannot be read inside shards. Unpack it and list them in a manifest, or "
            'pass format="videos" to read it as a packed folder, without its other members.'
        )
    if not 0 < len(samples.image_suffixes) <= MOST_COLUMNS:
        return (
            f" has {len(samples.image_suffixes) or 'no'} kinds of image. The members of a shard are named like 001.jpg "
            'and 001.cls, with no dot before the extension. To read it as a packed folder, pass format="folder".'
        )
    if samples.scattered is not None:
        return (
            f": the members of {shown(samples.scattered)} are not next to each other. Pack it again with "
            '"tar --sort=name", or pass format="folder" to take each image as a sample.'
        )
    return ""


def _columns(facts: Facts, samples: Samples, listing: tar.Listing) -> list[NDArray[Any]]:
    """Describes the columns in `facts`, and returns their arrays in that order."""
    found, arrays = listing.members, list[NDArray[Any]]()
    places = np.full((len(found) + 1, 4), [0, 0, ABSENT, UNCHECKED])  # The last row is for the index -1.
    places[:-1, 1], places[:-1, 2] = [offset for _, offset, _ in found], [length for _, _, length in found]
    places[places[:, 2] < 0, 1:3] = 0, ABSENT
    for name, suffixes in samples.image_columns.items():
        indices = samples.indices(suffixes)
        pairs = zip(indices.tolist(), samples.keys, strict=True)
        names = Texts.of([[found[at][0] if at >= 0 else f"{key}.{suffixes[0]}" for at, key in pairs]])
        facts.images[name] = suffixes, names.digest
        arrays += names.packed, names.starts, places[indices]
    others = [suffix for suffix in samples.other_suffixes if content_of(suffix) != "pickle"]
    commonest = sorted(others, key=lambda suffix: (suffix != "cls", -samples.count(suffix)))[:MOST_COLUMNS]
    facts.others = [suffix for suffix in others if suffix in commonest]
    arrays += [places[samples.indices([suffix]), :3] for suffix in facts.others]
    for suffix in (each for each in facts.others if each.rpartition(".")[2] == "cls"):
        codes: dict[bytes, int] = {}
        offsets = places[samples.indices([suffix]), 1].tolist()
        arrays.append(np.array([codes.setdefault(listing.labels.get(at, b""), len(codes)) for at in offsets], np.int32))
        facts.classes[suffix] = [data.decode("utf-8-sig", "surrogateescape").strip() for data in codes]
    return arrays


def _label_keys(suffix: str, data: bytes) -> list[str]:
    with contextlib.suppress(BadSample):
        if isinstance(value := members.parsed(data, "json", "utf-8"), dict):
            return [f"{suffix}.{key}" for key in value if _LABEL_KEY.search(key) and not isinstance(value[key], dict)]
    return []


def _account(facts: Facts, samples: Samples, listing: tar.Listing) -> None:
    if listing.unread_from:
        facts.doubts.append(
            f"the archive ends before byte {listing.unread_from:,}, and the data from there on is left out. If samples "
            "are missing, copy or download it again."
        )
    if not samples.keys:
        return
    if samples.junk:
        facts.notes.append(f"hidden files and thumbnails are left out: {listed(samples.junk, 3)}.")
    facts.unused = [suffix for suffix in samples.other_suffixes if suffix not in facts.others][:MOST_COLUMNS]
    suffixes = {*samples.other_suffixes, "cls"}
    stems = {key.rpartition("/")[2] for key in samples.keys} if samples.strays else set()
    doubtful, harmless = list[str](), list[str]()
    for name in samples.stray_names:
        key, _, suffix = name.rpartition("/")[2].partition(".")
        is_of_a_sample = key in stems or (suffix.lower() in suffixes and key.lower() not in _ABOUT_THE_SHARD)
        looks_like_data = is_of_a_sample or strays.is_named_as_data(name) or not strays.is_loose_text(name)
        (doubtful if looks_like_data and not strays.is_paper(name) else harmless).append(name)
    if harmless:
        facts.notes.append(f"these files are in no sample, and are left out: {listed(harmless, 5)}.")
    if doubtful:
        facts.doubts_as_a_shard.append(
            f"these members have no image and are left out: {listed(doubtful, 5)}. If the tar is a packed folder, pass "
            'format="folder".'
        )
    if facts.refusal or facts.others:
        return
    if min(samples.coverage) < 1:
        facts.doubts_as_a_shard.append(
            f"images whose names agree up to the first dot are one sample, with the columns {listed(facts.images, 4)}. "
            'To take each image as a sample, pass format="folder".'
        )
    if samples.has_even_numbering and min(samples.coverage) == 1 and len(samples.folders) == 1 < len(samples.keys):
        facts.doubts_as_a_folder.append(
            f"each image is taken as a sample. If those that start with {shown(samples.keys[0])} are one sample, as in "
            'WebDataset, pass format="webdataset".'
        )


def digest_of(*settings: object) -> str:
    """A part of an index's kind that stands for these settings."""
    return hashlib.sha256(ascii((_VERSION, *settings)).encode()).hexdigest()[:16]
