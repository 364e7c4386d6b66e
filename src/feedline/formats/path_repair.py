"""Finding the files that a manifest means, when it was written on another system."""

import collections
import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence

from feedline.core import urls
from feedline.core.files import Files, has_image_extension
from feedline.formats import column_types
from feedline.storage import filesystem, text

_MAX_FOLDERS = 20_000
_PROBES = 64
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


def _folded(name: str) -> str:
    """A key that is equal for names that Windows or macOS would treat as the same."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", text.from_windows(name)).casefold()


def files(name: str, written: Sequence[str], root: str, where: column_types.Where) -> Files:
    """A column of image paths. A path is changed only if it does not exist and exactly one file resembles it."""
    paths = "\0".join(written).replace("\\", "/").split("\0")
    # A path with a zero byte changes the count. `texts` then raises the error for it.
    paths = _PathResolver(root).repaired(paths) if len(paths) == len(written) else list(written)
    return Files.under(root, column_types.texts(name, paths, where))


def by_url(name: str, written: Sequence[str], root: str, where: column_types.Where) -> Files:
    """Treats a column of URLs like a list of URLs, so that the dataset stays the same if it moves to another bucket."""
    if all(map(urls.is_url, filter(None, written))):
        with contextlib.suppress(ValueError):  # `files` raises the error for a zero byte.
            return Files.of_paths(list(written))
    return files(name, written, root, where)


def by_base_name(name: str, written: Sequence[str], root: str, folder: str, where: column_types.Where) -> Files:
    """Finds a recording's images in `folder` by their base names, whichever folder they were recorded in."""
    bases = [path.rpartition("\\")[2].rpartition("/")[2] for path in written]
    resolver = _PathResolver(root)
    folder = resolver.folder(folder)
    if present := resolver.listing(folder):
        bases = [base if base in present else resolver.entry(folder, base) or base for base in bases]
    return Files.under(root, column_types.texts(name, [base and folder + base for base in bases], where))


def find_ignoring_case(folder: str, name: str) -> str | None:
    """The path of a folder's entry, whatever its letter case."""
    if os.path.exists(path := os.path.join(folder, name)):
        return path
    found = _PathResolver(folder).entry("", name)
    return found and os.path.join(folder, found)


class _PathResolver:
    def __init__(self, root: str) -> None:
        self._root = root
        self._entries: dict[str, set[str]] = {}
        self._by_folded_name: dict[str, dict[str, str | None]] = {}
        self._folders = {"": "", "/": "/"}

    def repaired(self, paths: list[str]) -> list[str]:
        paths = self._as_on_disk(paths) if urls.is_web(self._root) else paths
        parts = [path.rfind("/") + 1 for path in paths]
        folders = {path[:cut] for path, cut in zip(paths, parts, strict=True)}
        # Listing folders costs far less than looking for each file, unless nearly each has its own.
        probes = (os.path.join(self._root, path) for path in paths[:: len(paths) // _PROBES + 1])
        is_remote = urls.is_url(self._root)
        if len(folders) > _MAX_FOLDERS and (is_remote or all(map(os.path.lexists, probes))):
            return paths
        if is_remote:
            filesystem.listings().prefetch_names(filter(None, map(self._url_of, folders)))
        real = {folder: self.folder(folder) for folder in folders}
        # Two different Windows folders must not resolve to the same local one, so those stay as written.
        claims = collections.Counter(here for _, here in {(_folded(there), here) for there, here in real.items()})
        real = {
            there: there if _WINDOWS_ROOT.match(there) and claims[here] > 1 else here for there, here in real.items()
        }
        known = {folder: self.listing(real[folder]) if real[folder] == folder else set() for folder in folders}
        for row, (path, cut) in enumerate(zip(paths, parts, strict=True)):
            if path[cut:] not in known[path[:cut]] and path:
                folder = real[path[:cut]]
                paths[row] = folder + (self.entry(folder, path[cut:]) or path[cut:])
        return paths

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
            self._entries[folder] = set()
            with contextlib.suppress(OSError, ValueError):
                if url := self._url_of(folder):
                    self._entries[folder] = filesystem.listings().names(url)
                else:
                    self._entries[folder] = set(os.listdir(os.path.join(self._root, folder) or "."))
        return self._entries[folder]

    def _url_of(self, folder: str) -> str | None:
        """The folder's URL if the manifest is remote, or else None. A cell that is a whole URL is never repaired."""
        path = os.path.join(self._root, folder)
        return path if urls.is_url(path) and "://" not in folder else None

    def entry(self, folder: str, name: str) -> str | None:
        """The entry that `name` means. It may differ in letter case or Unicode form, or add an image's extension."""
        if name in self.listing(folder):
            return name
        if folder not in self._by_folded_name:
            entries = self.listing(folder)
            stems = [(entry.rpartition(".")[0], entry) for entry in entries if has_image_extension(entry)]
            self._by_folded_name[folder] = _unique_by_folded_name(stems) | _unique_by_folded_name(
                [(entry, entry) for entry in entries]
            )
        return self._by_folded_name[folder].get(_folded(name))

    def folder(self, folder: str) -> str:
        """Resolves a folder, with its trailing slash. A Windows path becomes its longest suffix that exists here."""
        if folder not in self._folders:
            self._folders[folder] = folder
            if not self._exists(folder):
                parts = folder[:-1].split("/")
                starts = range(1, len(parts) + 1) if _WINDOWS_ROOT.match(folder) else [0]
                found = (self._resolve_parts(parts[start:]) for start in starts)
                self._folders[folder] = next(filter(self._exists, found), folder)
        return self._folders[folder]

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
