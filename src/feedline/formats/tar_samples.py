"""Grouping a tar's members into samples as WebDataset does, and deciding whether the tar is a shard at all."""

import collections
import functools
import itertools
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from feedline.core.files import EXTENSIONS
from feedline.formats import paths, strays
from feedline.storage import tar

MOST_COLUMNS = 64
_MOST_VIEWS = 16
_METADATA = re.compile(r"__\w+__")
_RECORDING = re.compile(r"driving_log\.csv|catalog_\d+\.catalog|record_\d+\.json", re.IGNORECASE)
TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".arrow")
_WORD = re.compile(r"\D{3,}")
_STRAYS_INSPECTED = 32
Peek = Callable[[tar.Member], bytes]
"""Reads the start of a member."""


def is_junk(name: str) -> bool:
    return paths.is_hidden(name) or (name[:2] == "__" and bool(_METADATA.fullmatch(name)))


class Samples:
    """A sample is the consecutive members that share a key, their name up to the base name's first dot. The rest of
    the name, in lower case, is a member's suffix. Only samples that have an image are rows.
    """

    def __init__(self, members: list[tar.Member]) -> None:
        self.members, self.junk, self.strays = members, list[str](), list[int]()
        """`strays` has the indices of the members that are in no row."""
        keys, found = self._grouped()
        self.image_suffixes = [suffix for suffix in found if f".{suffix}".endswith(EXTENSIONS)]
        has_image = np.zeros(len(keys), bool)
        has_image[list(itertools.chain.from_iterable(found[each][0] for each in self.image_suffixes))] = True
        self.keys: list[str] = list(itertools.compress(keys, has_image.tolist()))
        self.scattered = _first_scattered(keys, found)
        self._found: dict[str, tuple[NDArray[np.int64], NDArray[np.int64]]] = {}
        row_of = has_image.cumsum() - 1
        for suffix, pair in found.items():
            samples, indices = np.array(pair)
            is_kept = has_image[samples]
            self.strays += indices[~is_kept].tolist()
            if is_kept.any():
                self._found[suffix] = row_of[samples[is_kept]], indices[is_kept]
        self.strays.sort()
        self.other_suffixes = [suffix for suffix in self._found if not f".{suffix}".endswith(EXTENSIONS)]

    def _grouped(self) -> tuple[list[str], dict[str, tuple[list[int], list[int]]]]:
        """Returns each sample's key, and for each suffix the samples that have it and their members' indices."""
        keys, key = list[str](), None
        found = collections.defaultdict[str, tuple[list[int], list[int]]](lambda: ([], []))
        is_in_junk = functools.cache(lambda folder: any(map(is_junk, filter(None, folder.split("/")))))
        for at, (name, _, _) in enumerate(self.members):
            folder, _, base = name.rpartition("/")
            if is_in_junk(folder) or is_junk(base):
                self.junk.append(name)
            elif (dot := name.find(".", len(folder))) < 0:
                self.strays.append(at)
            else:
                samples, indices = found[name[dot + 1 :].lower()]
                if name[:dot] != key or (samples and samples[-1] == len(keys) - 1):
                    keys.append(key := name[:dot])
                samples.append(len(keys) - 1)
                indices.append(at)
        return keys, found

    def count(self, suffix: str) -> int:
        return len(self._found[suffix][0])

    def indices(self, suffixes: list[str]) -> NDArray[np.int64]:
        """For each row, the index of its member with one of these suffixes, or -1."""
        indices = np.full(len(self.keys), -1)
        for suffix in suffixes:
            rows, indices[rows] = self._found[suffix]
        return indices

    @functools.cached_property
    def image_columns(self) -> dict[str, list[str]]:
        """Maps each column to its suffixes. Plain extensions share the column "image", unless a sample has several."""
        plain = [suffix for suffix in self.image_suffixes if "." not in suffix]
        plain.sort(key=lambda suffix: EXTENSIONS.index(f".{suffix}"))
        apart = {suffix: [suffix] for suffix in (*plain, *self.image_suffixes)}
        if sum(map(self.count, plain)) > np.count_nonzero(self.indices(plain) >= 0):
            return apart
        return ({"image": plain} if plain else {}) | {name: own for name, own in apart.items() if name not in plain}

    @functools.cached_property
    def coverage(self) -> list[float]:
        """For each image column, the fraction of rows that have it."""
        return [sum(map(self.count, own)) / len(self.keys) for own in self.image_columns.values()]

    @functools.cached_property
    def folders(self) -> set[str]:
        return {key.rpartition("/")[0] for key in self.keys}

    @functools.cached_property
    def has_classes(self) -> bool:
        return any(suffix.rpartition(".")[2] == "cls" for suffix in self.other_suffixes)

    @functools.cached_property
    def stray_names(self) -> list[str]:
        return [self.members[at][0] for at in self.strays]

    @property
    def has_even_numbering(self) -> bool:
        """Whether the images have suffixes such as 0.jpg and 1.jpg, with no gap, and most samples have most of them."""
        starts = {suffix.partition(".")[0] for suffix in self.image_suffixes}
        if not (1 < len(starts) <= MOST_COLUMNS and all(each.isdecimal() and len(each) < 9 for each in starts)):
            return False
        numbers = sorted(map(int, starts))
        is_gapless = numbers[0] < 2 and numbers[-1] - numbers[0] == len(numbers) - 1
        return is_gapless and 2 * sum(self.coverage) > len(self.coverage)

    def are_a_folder(self, peek: Peek) -> bool:
        """Whether a tar with images is a packed folder. Shards have members beside their images, or no subfolders."""
        if any(_RECORDING.fullmatch(name.rpartition("/")[2]) for name in self.stray_names):
            return True
        if self.has_classes:
            return False
        has_subfolders = len(self.folders) > 1
        if self.scattered is not None and not has_subfolders and len(self.image_suffixes) <= MOST_COLUMNS:
            return False  # That is an error.
        if 2 * max(map(self.count, self.other_suffixes), default=0) > len(self.keys):
            return self.scattered is not None
        if max(self.coverage) <= 0.5 or len(self.image_suffixes) > MOST_COLUMNS:  # The dots are part of the names.
            return True
        if self._has_a_manifest(peek):
            return True
        if any(suffix[:1].isdigit() for suffix in self.image_suffixes):
            # A few numbers are views of a sample. Many are frames, and after a word, as in cat.0.jpg, they are ids.
            are_words = all(_WORD.fullmatch(key.rpartition("/")[2]) for key in self.keys)
            return has_subfolders or are_words or len(self.coverage) > _MOST_VIEWS or not self.has_even_numbering
        if has_subfolders:
            return len(self.coverage) == 1 or min(self.coverage) < 1 or self.scattered is not None
        return max(self.coverage) < 1

    def _has_a_manifest(self, peek: Peek) -> bool:
        """Whether a member outside the samples may list them."""
        left = [each for each in map(self.members.__getitem__, self.strays) if not strays.is_paper(each[0])]
        if any(name.lower().endswith(TABLES) for name, _, _ in left):
            return True
        if not self.other_suffixes and any(name.rpartition("/")[2] == "meta.json" for name, _, _ in left):
            return True  # Saved states rely on such a tar having a folder's order.
        texts = [each for each in left if strays.is_loose_text(each[0])]
        return any(strays.names_an_image(peek(each)) for each in texts[:_STRAYS_INSPECTED])


def _first_scattered(keys: list[str], found: dict[str, tuple[list[int], list[int]]]) -> str | None:
    """A key whose members are not next to each other. Concatenated shards may repeat a key, but with its suffixes."""
    if len(set(keys)) == len(keys):
        return None
    suffixes = collections.defaultdict[int, set[str]](set)
    for suffix, (samples, _) in found.items():
        for sample in samples:
            suffixes[sample].add(suffix)
    first: dict[str, int] = {}
    return next(
        (key for at, key in enumerate(keys) if suffixes[first.setdefault(key, at)].isdisjoint(suffixes[at])), None
    )
