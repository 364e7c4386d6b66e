"""What a folder holds besides the images that were taken from it, and whether any of that looks like data."""

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Iterable

from feedline.core import account, urls
from feedline.core.errors import DataError, listed, shown
from feedline.core.files import EXTENSIONS, RARER_EXTENSIONS, VIDEO_EXTENSIONS
from feedline.core.texts import Texts, decoded
from feedline.formats import class_folders, media, splits, strays
from feedline.formats.events import source as events
from feedline.formats.walking import Listing
from feedline.storage import filesystem, unpacking

_UNREADABLE_IMAGES = (
    *(".jxl", ".dcm", ".dicom", ".nii", ".nii.gz", ".exr", ".svs", ".fits"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
)
_MEDIA = (*EXTENSIONS, *RARER_EXTENSIONS, *_UNREADABLE_IMAGES, *VIDEO_EXTENSIONS)
_TEXTS = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json", ".txt", ".lst", ".list", ".xml", ".yaml", ".yml")
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xls", ".mat", ".pkl", ".npy", ".npz", ".h5", ".hdf5")
_ALWAYS_DATA = (".parquet", ".arrow", ".tfrecord", ".tfrec")
_RECORDING = re.compile(r"catalog_\d+\.catalog|record_\d+\.json|driving_log.*\.csv", re.IGNORECASE)
_WORD = re.compile(r"[^\s\0,;|\"'<>/\\\[\]{}]+")
_NUMERIC_ID = re.compile(r'(?:^|["/])(\d+)(?![\w.-])', re.MULTILINE)
_EXAMPLES, _FILES_READ, _BYTES_READ, _BLOCKS_COMPARED = 16, 8, 4096, 1024


class Leftovers:
    """Collects the listings of a walk. It keeps only a few examples of each type of file."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._counts = collections.Counter[str]()
        self._examples: dict[str, list[str]] = collections.defaultdict(list)
        self._broken_links: list[str] = []
        self._recordings: dict[str, str] = {}
        """For each folder with a tub or a log, the path to load."""
        self.pair_of_folders: tuple[str, str] | None = None
        """The first folders that were found side by side and are named like images and their masks."""

    def add(self, below: str, found: Listing) -> None:
        self._broken_links += [below + name for name in found.broken_links]
        if not self.pair_of_folders and (pair := class_folders.images_and_masks(found.folders)):
            self.pair_of_folders = below + pair[0], below + pair[1]
        for name in sorted(found.others):
            if _RECORDING.fullmatch(name):
                self._recordings.setdefault(below, below + name if name.lower().endswith(".csv") else below)
            if not _is_unpacked(name, found.folders):
                kind = "" if strays.is_paper(name) else _extension(name)
                self._counts[kind] += 1
                if len(self._examples[kind]) < _EXAMPLES:
                    self._examples[kind].append(below + name)

    @property
    def has_rarer_images(self) -> bool:
        return bool(self._of(RARER_EXTENSIONS))

    @property
    def has_videos(self) -> bool:
        return bool(self._of(VIDEO_EXTENSIONS))

    def report(self, images: Texts, has_labels: bool, is_stated: bool = False) -> None:
        """Adds the leftovers to the account. `images` has the names of the images that were taken.

        `is_stated` means that the user has said that this is a plain folder, so other kinds of source raise no doubt.
        """
        if self._broken_links:
            account.doubt(
                f"In {shown(self._folder)}, these links are broken and left out: {listed(self._broken_links, 3)}. "
                "Mount or restore what they point to, or remove them."
            )
        if self._recordings and not is_stated:
            paths = [self._path(each) for each in self._recordings.values()]
            account.doubt(
                f"{shown(self._folder)} is read as a plain folder of images, so the values that are recorded in "
                f"{listed(paths, 3)} are left out. To get them, load that path, or a list of such paths."
            )
        self._report_files(RARER_EXTENSIONS, 'To read them too, pass format="all-images".')
        self._report_files(_UNREADABLE_IMAGES, "Feedline cannot decode them. Convert them to PNG or TIFF.")
        self._report_files(VIDEO_EXTENSIONS, 'To read the videos instead, pass format="videos".')
        if not is_stated:
            self._report_files((".tar", ".zip", *_ALWAYS_DATA), "To read them, load those files, or a glob of them.")
        if not (self._recordings or is_stated):
            self._report_labels(images, has_labels)
        for kind, count in self._counts.items():
            account.note(f"Left out of {shown(self._folder)}: {_counted(count, self._examples[kind])}.")

    def _report_files(self, kinds: Iterable[str], remedy: str) -> None:
        if examples := self._of(kinds):
            count = sum(self._counts[kind] for kind in kinds)
            account.doubt(
                f"{shown(self._folder)} has {_counted(count, examples)}, which the samples leave out. {remedy}"
            )

    def _report_labels(self, images: Texts, has_labels: bool) -> None:
        """Finds the files that are about the images: they name some, or have the same names."""
        texts = sorted(self._of(_TEXTS), key=lambda name: name.count("/"))[:_FILES_READ]
        words = {name: self._words_in(name) for name in texts}
        others = self._of(self._examples.keys() - {"", *_MEDIA, ".tar", ".zip"})
        noun, plain = media.noun(), f'format="{media.current().format}"'
        stems = _stems_among(images, {*map(_stem, others), *itertools.chain(*words.values())}) if others else set()
        if sidecars := [name for name in others if _stem(name) in stems]:
            count = sum(self._counts[kind] for kind in set(map(_extension, sidecars)))
            account.doubt(
                f"{shown(self._folder)} has {_counted(count, sidecars)}, named like the {noun}s. Such annotations are "
                "left out. To use them, add them as a column to the table from feedline.index(). To do "
                f"without, pass {plain}."
            )
        naming = [name for name, own in words.items() if any(map(media.has_extension, own)) or len(own & stems) > 1]
        tables = [] if has_labels else self._of(_TABLES)
        manifests = [name for name in dict.fromkeys(naming + tables) if name not in sidecars]
        if manifests := sorted(manifests, key=_likeliest_first):
            places = [os.path.dirname(name) for name in manifests]
            by_format = ', or pass format="manifest"' * (len(set(places)) == len(places))
            account.doubt(
                f"{shown(self._folder)} is read as a plain folder of {noun}s, so {listed(manifests, 3)} "
                f"{'are' if manifests[1:] else 'is'} left out. If the labels are there, load "
                f"{shown(self._path(manifests[0]))}{by_format}. If not, pass {plain}."
            )
        unknown = self._of(self._examples.keys() - {"", *_TEXTS, *VIDEO_EXTENSIONS})
        unknown = unknown[: 0 if urls.is_url(self._folder) else _FILES_READ]
        if logs := list(filter(events.recognizes, map(self._path, unknown))):
            account.doubt(f"The event log {shown(logs[0])} is left out. To read it, load that file.")

    def _words_in(self, name: str) -> set[str]:
        with contextlib.suppress(OSError, DataError):
            if filesystem.is_file(path := self._path(name)):
                with filesystem.binary(path) as file:
                    # Without its zeros, ASCII text in UTF-16 has the same words.
                    start = os.fsdecode(file.read(_BYTES_READ).replace(b"\0", b""))
                words = set(_WORD.findall(start))
                if strays.is_loose_text(name):  # Any note has numbers, so those count only where an id would stand.
                    ids = () if strays.lists_no_samples(name) else _NUMERIC_ID.findall(start)
                    words = {word for word in words if not word.isdecimal()}.union(ids)
                return words
        return set()

    def _of(self, kinds: Iterable[str]) -> list[str]:
        return [name for kind in sorted(self._examples.keys() & kinds) for name in self._examples[kind]]

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)


def _likeliest_first(name: str) -> tuple[bool, bool, bool]:
    part = splits.usual_name(splits.named_in(name) or "train")
    return strays.lists_no_samples(name), part != "train", not strays.is_named_as_data(name)


def _extension(name: str) -> str:
    if unpacking.is_named_as_tar(name):
        return ".tar"
    return ".nii.gz" if name.endswith(".nii.gz") else os.path.splitext(name)[1].lower() or "."


def _stem(name: str) -> str:
    """A file's name without its folders and its extension. "a.jpg.json" gives "a", as "a.jpg" does."""
    stem = os.path.splitext(name.rpartition("/")[2])[0]
    return os.path.splitext(stem)[0] if media.has_extension(stem) else stem


def _stems_among(images: Texts, wanted: set[str]) -> set[str]:
    blocks = itertools.islice(images.blocks(), _BLOCKS_COMPARED)
    return wanted & {name.rpartition("/")[2].rpartition(".")[0] for block in blocks for name in decoded(block)}


def _is_unpacked(name: str, folders: list[str]) -> bool:
    """Whether the file is an archive that lies beside the folder that it was unpacked into."""
    return (unpacking.is_named_as_tar(name) or name.endswith(".zip")) and name.partition(".")[0] in folders


def _counted(count: int, examples: list[str]) -> str:
    return f"the file {shown(examples[0])}" if count == 1 else f"{count:,} files such as {shown(examples[0])}"
