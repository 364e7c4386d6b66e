"""A column of images: where each image's bytes are, in a file of its own or inside an archive."""

import contextlib
import dataclasses
import hashlib
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from feedline.core import urls
from feedline.core.errors import shown_bytes
from feedline.core.texts import Rows, Texts, decoded, encoded

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".gif", ".avif", ".jp2"),
)
RARER_EXTENSIONS = (
    *(".heic", ".heif", ".hif", ".apng", ".j2k", ".jpf", ".jpx", ".pam", ".pfm", ".hdr"),
    *(".tga", ".psd", ".qoi", ".dds", ".sgi", ".ras"),
)
"""These can be decoded too, but a folder or a bare wildcard takes only the others."""
_ALL_EXTENSIONS = EXTENSIONS + RARER_EXTENSIONS
VIDEO_EXTENSIONS = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv", ".3gp", ".ogv"),
)
VIDEO = b"video"
"""The `Home.sequence` of a video."""
WHOLE_FILE, ABSENT, FRAME = -1, -2, -3
"""Sentinel values for a length. With `FRAME`, the home is a sequence, and the offset is a frame's number in it."""
UNCHECKED = -1
"""The sentinel value for a member that has no checksum."""
LFS_POINTER = b"version https://git-lfs"
"""How a file starts if Git LFS has not yet downloaded its content."""
MAX_FILE_BYTES = 1 << 30
TOO_LARGE = f"is too large: the limit for one file is {shown_bytes(MAX_FILE_BYTES)}"
IN_MEMORY = b"<%s in memory>"
"""The origin of images that were Python objects. Their home is a memfd of the process that indexed them."""
HELD = weakref.WeakValueDictionary[tuple[bytes, int], object]()
"""This process's memfds of images, by path and edition. Each stays open for as long as any `Files` names it."""
_GROUP = 1 << 16
_ROWS_FOR_THE_ROOT = 256
_TIME_BITS, _TIME_PRIME = 20, 1_048_573


def has_image_extension(name: str) -> bool:
    return (urls.without_query(name) if "?" in name else name).lower().endswith(_ALL_EXTENSIONS)


def has_video_extension(name: str) -> bool:
    return (urls.without_query(name) if "?" in name else name).lower().endswith(VIDEO_EXTENSIONS)


def edition(status: os.stat_result) -> int:
    """Returns an archive's version, from its size and mtime. A rewrite changes it, and invalidates all offsets."""
    return (status.st_size << _TIME_BITS | 1 + status.st_mtime_ns % _TIME_PRIME) % 2**63


def could_be_copies(one: int, other: int) -> bool:
    """Whether two editions have the same size. A copy on another host has the original's size but its own mtime."""
    return one >> _TIME_BITS == other >> _TIME_BITS


class Home(NamedTuple):
    """The folder that names are relative to, or the archive that they are members of. Either may be a URL."""

    path: bytes
    origin: bytes = b""
    """For an archive, the path that the user gave, since `path` may be an unpacked copy."""
    edition: int = 0
    """The archive's version when it was indexed. It is 0 if the archive may grow; its members then have checksums."""
    header: bytes = b""
    """The bytes to prepend to a member of raw pixels to make it an image file. For an array of frames, it may instead
    say what a row holds, as `imaging/sequences/arrays.py` describes.
    """
    sequence: bytes = b""
    """If the home is a video or an array of frames: its kind, and after a space any name within the file."""

    @property
    def is_in_memory(self) -> bool:
        return self.origin.startswith(b"<")


class FileList(NamedTuple):
    """Some rows of a column, in the compact form that messages carry."""

    homes: list[Home]
    names: bytes
    """The names, separated by zero bytes."""
    places: bytes
    """As `Files.places`, with homes numbered within `homes`. Empty if all rows are whole files in the first home.

    The last number of a frame is its sequence's row in the cache. Those rows are numbered on from the column's last.
    """


class Locator(NamedTuple):
    name: bytes
    """The path for messages. For a whole file, it is also the path to open."""
    archive: Home | None = None
    offset: int = 0
    length: int = WHOLE_FILE
    checksum: int = UNCHECKED

    @property
    def path(self) -> bytes:
        return self.archive.path if self.archive else self.name

    @property
    def is_remote(self) -> bool:
        return urls.is_url(os.fsdecode(self.path))


@dataclasses.dataclass(frozen=True)
class Files:
    homes: tuple[Home, ...]
    names: Texts
    places: NDArray[np.int64] | None = None
    """Each row's home, offset, length and CRC-32; None if all are whole files in the first home. In place of a CRC, a
    frame of a sequence has the number of the first frame in its group.
    """
    is_loose: bool = False
    """Whether a home is only the common folder of a list of paths, and so may change when paths are added."""
    aliases: tuple[str, ...] = ()
    is_mask: bool = False
    """Whether `types` has declared these files masks, so that a batch has them as such by default."""
    is_of_videos: bool = False
    """Whether each row is a whole video. Its reader says so, since a name need not."""

    def __post_init__(self) -> None:
        if HELD and (held := list(filter(None, (HELD.get((home.path, home.edition)) for home in self.homes)))):
            object.__setattr__(self, "_held", held)

    @property
    def held(self) -> list[object]:
        """The memfds that these files are in. Keep them for as long as another process reads the files."""
        return list(vars(self).get("_held", ()))

    @classmethod
    def under(cls, folder: str, names: Texts) -> Self:
        return cls((Home(os.fsencode(folder)),), names)

    @classmethod
    def of_paths(cls, paths: list[str]) -> Self:
        """Raises `ValueError` if a path is not a valid file name."""
        # Names are kept relative to the folder that they share, so a dataset is the same wherever it is mounted.
        first = min(paths, default="") or min(filter(None, paths), default="")
        last = max(paths, default="")
        if urls.unwrapped(first) != first:
            return cls.of_paths(list(map(urls.unwrapped, paths)))
        shared = urls.without_query(os.path.commonprefix([first, last]))  # noqa: RUF071 (cut back to a slash below)
        shared = shared[: shared.rfind("/") + 1]
        # URLs stay whole if they share no bucket or host, or if a doubled slash, which counts in a key, would be lost.
        bucket, doubled = urls.split(first)[0], shared + "/"
        if len(shared) < len(bucket) or (bucket and any(path.startswith(doubled) for path in paths)):
            shared = ""

        def groups() -> Iterator[list[str]]:
            cut = len(shared)
            for start in range(0, len(paths), _GROUP):
                # A doubled slash after the shared folder must not leave a name that looks absolute.
                group = paths[start : start + _GROUP]
                yield [path[cut:].lstrip("/") for path in group] if cut else group

        if not can_be_a_name(shared + "/"):
            raise ValueError("it holds a zero byte")
        root = os.path.expanduser(shared)
        home = Home(os.fsencode(root if os.path.isabs(root) or urls.is_url(root) else os.path.join(os.getcwd(), root)))
        return cls((home,), Texts.of(groups()), is_loose=True)

    @classmethod
    def of_sequences(
        cls, homes: Sequence[Home], names: Sequence[str], of_row: Rows, frames: Rows, group_starts: Rows
    ) -> Self:
        """A column whose rows are frames of sequences. `names` has each home's name within its dataset. The arrays
        have each row's home, its frame, and the first frame of that one's group.
        """
        starts = np.flatnonzero(np.diff(of_row, prepend=-1))
        runs = zip(of_row[starts].tolist(), np.diff(starts, append=len(of_row)).tolist(), strict=True)
        places = np.stack([of_row, frames, np.full(len(frames), FRAME), group_starts], 1, dtype=np.int64)
        return cls(tuple(homes), Texts.of([names[home]] * count for home, count in runs), places)

    @property
    def has_sequences(self) -> bool:
        return any(home.sequence for home in self.homes)

    def holding(self, kind: str) -> Self:
        """Returns the same files as a column of this type: "image", "mask" or "video". Whatever its name, the first
        column of videos is also known as "video".
        """
        if (self.is_mask, self.is_of_videos) == (kind == "mask", kind == "video"):
            return self
        aliases = (*(alias for alias in self.aliases if alias != "video"), *["video"] * (kind == "video"))
        return dataclasses.replace(self, aliases=aliases, is_mask=kind == "mask", is_of_videos=kind == "video")

    @property
    def kinds_of_sequences(self) -> set[bytes]:
        return {home.sequence.partition(b" ")[0] for home in self.homes if home.sequence}

    @classmethod
    def joined(cls, parts: Sequence["Files"]) -> Self:
        places, homes = [], list[Home]()
        for part in parts:
            own = np.tile([0, 0, WHOLE_FILE, UNCHECKED], (len(part), 1)) if part.places is None else part.places
            places.append(own + np.array([len(homes), 0, 0, 0]))
            homes += part.homes
        aliases = tuple(dict.fromkeys(alias for part in parts for alias in part.aliases))
        names = Texts.joined(part.names for part in parts)
        is_loose, is_mask = any(part.is_loose for part in parts), any(part.is_mask for part in parts)
        is_of_videos = any(part.is_of_videos for part in parts)
        return cls(tuple(homes), names, np.concatenate(places), is_loose, aliases, is_mask, is_of_videos)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def root(self) -> bytes:
        """The deepest folder, URL or archive that holds the files of 256 evenly spaced rows. It ends in a slash."""
        files = self.locators(np.linspace(0, len(self) - 1, min(len(self), _ROWS_FOR_THE_ROOT), dtype=np.int64))
        paths = [_root_of(file) for file in files if file.name]
        shared = os.path.commonprefix(paths) or b""  # noqa: RUF071 (cut back to a slash below)
        return shared[: shared.rfind(b"/") + 1]

    def take(self, rows: Rows) -> Self:
        places = None if self.places is None else self.places[rows]
        return dataclasses.replace(self, names=self.names.take(rows), places=places)

    def listed(self, rows: Rows, omit_member_names: bool = False) -> FileList:
        """`omit_member_names` leaves out the names of archive members, which take longer to list than all the rest.

        The names of frames are always left out, since their homes name them.
        """
        omits_names = False
        if self.places is not None:
            lengths = self.places[rows, 2]
            omits_names = (omit_member_names and lengths.min() >= 0) or bool((lengths == FRAME).all())
        return self.listed_with(rows, b"" if omits_names else self.names.joined_at(rows))

    def listed_with(self, rows: Rows, names: bytes) -> FileList:
        """Like `listed`, for a caller that has already joined the rows' names."""
        if self.places is None:
            return FileList([self.homes[0]], names, b"")
        places = self.places[rows]
        if (is_frame := places[:, 2] == FRAME).any():
            places[is_frame, 3] = len(self) + places[is_frame, 0]
        if len(self.homes) == 1:
            return FileList([self.homes[0]], names, places.tobytes())
        used, places[:, 0] = np.unique(places[:, 0], return_inverse=True)
        return FileList([self.homes[home] for home in used], names, places.tobytes())

    def locators(self, rows: Rows) -> list[Locator]:
        return located(self.listed(rows)) if len(rows) else []

    def path(self, row: int) -> bytes:
        """Returns the row's path for use in messages, with any secrets in a URL redacted."""
        return os.fsencode(urls.redacted(os.fsdecode(self.locators(np.array([row]))[0].name)))

    @property
    def digest(self) -> str:
        """A digest of the names. For web URLs, it ignores percent-escapes and signatures."""
        if self.places is not None and self.has_sequences:
            frames = np.where(self.places[:, 2] == FRAME, self.places[:, 1], 0).astype("<i8")
            return hashlib.sha256(self.names.digest.encode() + frames.tobytes()).hexdigest()
        if not self._is_on_the_web:
            return self.names.digest
        return Texts.of(list(map(_on_disk, decoded(block))) for block in self.names.blocks()).digest

    @property
    def _is_on_the_web(self) -> bool:
        return all(urls.is_web(os.fsdecode(home.path)) and not home.origin for home in self.homes)

    def tolist(self) -> list[str]:
        groups = (np.arange(start, min(start + _GROUP, len(self))) for start in range(0, len(self), _GROUP))
        return [path for rows in groups for path in decoded([each.name for each in self.locators(rows)])]

    def stable_names(self, rows: Rows | None = None) -> Iterator[list[bytes]]:
        """Yields, in groups, names that stay the same when the dataset is moved or extended."""
        if not self.is_loose:
            yield from map(self._as_on_disk, self.names.blocks() if rows is None else [self.names.at(rows)])
            return
        rows = np.arange(len(self)) if rows is None else rows
        for start in range(0, len(rows), _GROUP):
            paths = self._as_on_disk([each.name for each in self.locators(rows[start : start + _GROUP])])
            yield [b"/".join(os.path.normpath(path).rsplit(b"/", 2)[-2:]) for path in paths]

    def _as_on_disk(self, names: list[bytes]) -> list[bytes]:
        return [encoded(_on_disk(name)) for name in decoded(names)] if self._is_on_the_web else names


def _root_of(file: Locator) -> bytes:
    return file.archive.origin + b"/" if file.archive and file.length != FRAME else file.name


def _on_disk(part: str) -> str:
    return urls.name_on_disk(part).replace("\0", "%00")


def located(listed: FileList) -> list[Locator]:
    """Returns a locator for each listed file. A row whose cell was empty gets an empty name."""
    files = _in_their_homes(listed)
    if b"://" in listed.names:  # A name that is a URL is absolute, like one that starts with a slash.
        for at, name in enumerate(decoded(listed.names.split(b"\0"))):
            if urls.is_url(name) and not files[at].archive:
                files[at] = Locator(encoded(urls.unwrapped(name)))
    return files


def _in_their_homes(listed: FileList) -> list[Locator]:
    homes, names = listed.homes, listed.names.split(b"\0")
    starts = [os.path.join(home.origin or home.path, b"") for home in homes]
    if not listed.places:
        return [Locator(starts[0] + name if name[:1] not in b"/" else name) for name in names]
    places = np.frombuffer(listed.places, np.int64).reshape(-1, 4).tolist()
    if not listed.names and (places[0][2] >= 0 or places[0][2] == FRAME):
        names = [b"the image at byte %d" % offset for _, offset, _, _ in places]
    return [
        Locator(starts[home] + name if name[:1] not in b"/" else name)
        if length == WHOLE_FILE
        else Locator(_name_of_sequence(homes[home]), homes[home], offset, length, checksum)
        if length == FRAME
        else Locator(starts[home] + name, homes[home], offset, length, checksum)
        for name, (home, offset, length, checksum) in zip(names, places, strict=True)
    ]


def _name_of_sequence(home: Home) -> bytes:
    inside = home.sequence.partition(b" ")[2]
    return (home.origin or home.path) + (inside and b":" + inside)


def has_urls(listed: FileList) -> bool:
    """Whether any of the files may be remote. False means that all are on a local disk."""
    return b"://" in listed.names or any(b"://" in home.path for home in listed.homes)


def has_checksums(listed: FileList) -> bool:
    """Whether the index has a checksum for every file, so that none can change unnoticed."""
    return all(home.origin and not (home.edition or home.sequence) for home in listed.homes)


def can_be_a_name(text: str) -> bool:
    with contextlib.suppress(UnicodeEncodeError):
        return bool(text) and b"\0" not in encoded(text)
    return False
