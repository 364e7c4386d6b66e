"""Finding the files that a manifest means, when it was written on another system."""

import collections
import contextlib
import functools
import itertools
import operator
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from feedline.core import urls
from feedline.core.files import Files, has_image_extension
from feedline.core.texts import Texts
from feedline.formats import cells, column_types, media
from feedline.storage import filesystem, text

_MAX_FOLDERS = 20_000
_MAX_DEPTH = 64
_PROBES = 64
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


def _folded(name: str) -> str:
    """A key that is equal for names that Windows or macOS would treat as the same."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", text.from_windows(name)).casefold()


def files(name: str, written: Sequence[str], root: str, where: column_types.Where, has_moved: bool = False) -> Files:
    """A column of image paths. A path is changed only if it does not exist and exactly one file resembles it.

    `has_moved` says that any absolute path may be another machine's, as a Windows path always is.
    """
    try:
        return Files.under(root, Texts.of(_PathResolver(root, has_moved).repaired(written)))
    except ValueError:  # A path is damaged, and `texts` raises the error for it.
        return Files.under(root, column_types.texts(name, written, where))


def by_url(name: str, written: Sequence[str], root: str, where: column_types.Where) -> Files:
    """Treats a column of URLs like a list of URLs, so that the dataset stays the same if it moves to another bucket."""
    if all(map(urls.is_url, filter(None, written))):
        with contextlib.suppress(ValueError):  # `files` raises the error for a zero byte.
            return Files.of_paths(list(written))
    return files(name, written, root, where)


def by_base_name(name: str, written: Sequence[str], root: str, folder: str, where: column_types.Where) -> Files:
    """Finds a recording's images in `folder` by their base names, whichever folder they were recorded in.

    An image that is not there is looked for under `root` by its own folders, or the last of them.
    """
    resolver = _PathResolver(root)
    folder = resolver.folder(folder)
    present = resolver.listing(folder)

    @functools.cache
    def places(own: str) -> list[str]:
        return [each for each in (folder, resolver.tail(own)) if any(map(has_image_extension, resolver.listing(each)))]

    def found(path: str) -> str:
        own, slash, base = path.rpartition("/")
        if base and base not in present:
            for place in places(own + slash):
                if entry := resolver.entry(place, base):
                    return place + entry
        return base and folder + base

    try:
        return Files.under(root, Texts.of(list(map(found, block)) for block in _with_slashes(written)))
    except ValueError:
        return Files.under(root, column_types.texts(name, written, where))


def _with_slashes(paths: Sequence[str]) -> Iterator[list[str]]:
    if isinstance(paths, cells.Cells):
        return (joined.replace("\\", "/").split(cells.BETWEEN) for joined in paths.joined)
    return ([path.replace("\\", "/") for path in block] for block in cells.blocks_of(paths))


def find_ignoring_case(folder: str, name: str) -> str | None:
    """The path of a folder's entry, whatever its letter case."""
    if os.path.exists(path := os.path.join(folder, name)):
        return path
    found = _PathResolver(folder).entry("", name)
    return found and os.path.join(folder, found)


class _PathResolver:
    def __init__(self, root: str, has_moved: bool = False) -> None:
        self._root, self._has_moved = root, has_moved
        self._entries: dict[str, set[str]] = {}
        self._by_folded_name: dict[str, dict[str, str | None]] = {}
        self._folders = {"": "", "/": "/"}

    def repaired(self, written: Sequence[str]) -> Iterator[list[str]]:
        """Yields the paths a block at a time."""
        if urls.is_web(self._root):
            written = self._as_on_disk(list(itertools.chain.from_iterable(_with_slashes(written))))
        real = self._real_folders(written)
        # Hashes stand for the files that exist as written, since millions of names would take gigabytes.
        found = (hash(there + name) for there, here in real.items() if there == here for name in self._listed(here))
        present = np.sort(np.fromiter(found, np.int64))
        is_hopeless = not len(present) and all(there == here for there, here in real.items())
        for paths in _with_slashes(written):
            doubtful: Iterable[int] = () if is_hopeless else range(len(paths))
            if len(present):
                hashes = np.fromiter(map(hash, paths), np.int64, len(paths))
                doubtful = np.flatnonzero(present.take(present.searchsorted(hashes), mode="clip") != hashes).tolist()
            for row in doubtful:
                if path := paths[row]:
                    folder, name = real[path[: (cut := path.rfind("/") + 1)]], path[cut:]
                    paths[row] = folder + (self.entry(folder, name) or name)
            yield paths

    def _real_folders(self, written: Sequence[str]) -> dict[str, str]:
        """Maps each folder as it is written to the one that it means. It is empty if repair would cost too much."""
        parts: set[tuple[str, ...]] = set()
        for paths in _with_slashes(written):
            parts.update(map(operator.itemgetter(0, 1), map(str.rpartition, paths, itertools.repeat("/"))))
        folders, is_remote = list(map("".join, parts)), urls.is_url(self._root)
        # Listing folders costs far less than looking for each file, unless nearly each has its own.
        if len(folders) > _MAX_FOLDERS:
            probes = (os.path.join(self._root, path.replace("\\", "/")) for path in cells.probes(written, _PROBES))
            if is_remote or all(map(os.path.lexists, probes)):
                return {}
        if is_remote:
            filesystem.listings().prefetch_names(filter(None, map(self._url_of, folders)))
        real = {folder: self.folder(folder) for folder in folders}
        # Two different folders of another machine must not resolve to the same local one, so those stay as written.
        claims = collections.Counter(here for _, here in {(_folded(there), here) for there, here in real.items()})
        return {there: there if self._is_foreign(there) and claims[here] > 1 else here for there, here in real.items()}

    def _is_foreign(self, folder: str) -> bool:
        return bool(_WINDOWS_ROOT.match(folder)) or (self._has_moved and folder.startswith("/"))

    def _as_on_disk(self, paths: list[str]) -> list[str]:
        """Takes a `%` or `?` in a path literally, if the web server lists a file of exactly that name."""
        doubtful = (path for path in paths if ("%" in path or "?" in path) and "://" not in path)
        parts = {path: escaped.rpartition("/") for path in doubtful if (escaped := urls.name_on_the_web(path)) != path}
        folders = dict.fromkeys(folder + slash for folder, slash, _ in parts.values())
        listed = set(itertools.islice(folders, _MAX_FOLDERS))
        filesystem.listings().prefetch_names(filter(None, map(self._url_of, listed)))
        found = {
            path: folder + slash + name
            for path, (folder, slash, name) in parts.items()
            if folder + slash in listed and name in self.listing(folder + slash)
        }
        return [found.get(path, path) for path in paths]

    def listing(self, folder: str) -> set[str]:
        if folder not in self._entries:
            self._entries[folder] = set(self._listed(folder))
        return self._entries[folder]

    def _listed(self, folder: str) -> Iterable[str]:
        with contextlib.suppress(OSError, ValueError):
            if url := self._url_of(folder):
                return filesystem.listings().names(url)
            return os.listdir(os.path.join(self._root, folder) or ".")
        return ()

    def _url_of(self, folder: str) -> str | None:
        """The folder's URL if the manifest is remote, or else None. A cell that is a whole URL is never repaired."""
        path = os.path.join(self._root, folder)
        return path if urls.is_url(path) and "://" not in folder else None

    def entry(self, folder: str, name: str) -> str | None:
        """The entry that `name` means. It may differ in letter case or Unicode form, or add an extension."""
        if name in self.listing(folder):
            return name
        if folder not in self._by_folded_name:
            entries = self.listing(folder)
            stems = [(entry.rpartition(".")[0], entry) for entry in entries if media.has_extension(entry)]
            self._by_folded_name[folder] = _unique_by_folded_name(stems) | _unique_by_folded_name(
                [(entry, entry) for entry in entries]
            )
        return self._by_folded_name[folder].get(_folded(name))

    def folder(self, folder: str) -> str:
        """Resolves a folder, with its trailing slash. Another machine's becomes its longest tail that exists here."""
        if folder not in self._folders:
            self._folders[folder] = folder
            if not self._exists(folder):
                found = self.tail(folder) if self._is_foreign(folder) else self._resolve_parts(folder[:-1].split("/"))
                self._folders[folder] = found if self._exists(found) else folder
        return self._folders[folder]

    def tail(self, folder: str) -> str:
        """The longest tail of the folder that exists under the root. It is empty if there is none."""
        parts = list(filter(None, folder.split("/")))[-_MAX_DEPTH:]
        return next(filter(self._exists, (self._resolve_parts(parts[start:]) for start in range(len(parts)))), "")

    def _resolve_parts(self, parts: list[str]) -> str:
        below = ""
        for part in filter(None, parts) if urls.is_url(self._root) and parts[:1] != [""] else parts:
            below += ((part not in ("", ".", "..") and self.entry(below, part)) or part) + "/"
        return below

    def _exists(self, folder: str) -> bool:
        url = self._url_of(folder)
        return filesystem.listings().has_names(url) if url else os.path.isdir(os.path.join(self._root, folder))


def _unique_by_folded_name(names: list[tuple[str, str]]) -> dict[str, str | None]:
    alike: dict[str, str | None] = {}
    for name, entry in names:
        key = _folded(name)
        alike[key] = None if key in alike else entry
    return alike
