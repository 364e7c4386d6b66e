"""What one indexing has learnt about URLs: listings, and the start of each object. Nothing is asked for twice."""

import concurrent.futures
import contextlib
import contextvars
import io
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import BinaryIO, Literal, NamedTuple, TypeVar

from feedline.core import urls
from feedline.core.errors import DataError, listed, shown, warn
from feedline.storage.remote.access import Access
from feedline.storage.remote.replies import Denied, Missing, Reply, stamp_of
from feedline.storage.remote.store import TooMany, together
from feedline.storage.remote_file import RemoteFile

T = TypeVar("T")
_HEAD_BYTES = 4096
_MOST_GLANCED_AT = 100_000
_SOURCES_IN_A_GROUP = 1024
_threads = contextvars.ContextVar("threads", default=8)
"""How many may read sources here. A list of folders of shards shares them out."""


class Listing(NamedTuple):
    folders: set[str]
    files: set[str]


class Listings:
    def __init__(self) -> None:
        self._access = Access()
        self._listings: dict[str, Listing | None] = {}
        """By a URL that ends in a slash. None where there is no folder."""
        self._crowded: set[str] = set()
        """Folders that are known to exist, and too large to have been listed in passing."""
        self._walked: list[str] = []
        self._glances: dict[str, set[str]] = {}
        self._heads: dict[str, Reply | None] = {}
        self._denials: dict[str, Denied] = {}
        self._left_out: set[str] = set()
        self._reported: set[str] = set()

    def close(self) -> None:
        self._access.close()

    def _for_each(self, ask: Callable[[str], Awaitable[None]], subjects: Iterable[str]) -> None:
        if distinct := list(dict.fromkeys(subjects)):
            self._access.start(together(map(ask, distinct))).result()

    def kind(self, url: str) -> Literal["file", "folder"] | None:
        """None also for what is denied, since a policy may allow a folder and not the object of that name."""
        url = urls.resolved(url)
        may_be_a_folder = url == urls.without_query(url)
        may_be_a_file = bool(urls.split(url)[1]) and not url.endswith("/")
        if may_be_a_folder and (known := self._as_listed(url)) != "unknown":
            return known
        is_named_as_a_file = "." in url.rpartition("/")[2]
        if may_be_a_file and is_named_as_a_file and (head := self._head(url)) and head.data:  # Not a folder's marker.
            return "file"
        if may_be_a_folder and self._is_folder(_slashed(url)):
            return "folder"
        return "file" if may_be_a_file and self._head(url) else None

    def _as_listed(self, url: str) -> Literal["file", "folder", "unknown"] | None:
        parent, name = _parted(url)
        if not name or (listing := self._listings.get(parent)) is None:
            return "unknown"
        if name in listing.folders:
            return "folder"
        return "file" if name in listing.files and not url.endswith("/") else None

    def raise_if_denied(self, url: str) -> None:
        url = urls.resolved(url)
        if denial := self._denials.get(url) or self._denials.get(_slashed(url)):
            raise denial

    def _is_folder(self, folder: str) -> bool:
        if not (folder in self._listings or folder in self._crowded or folder in self._denials):
            try:
                self._for_each(lambda folder: self._list(folder, most=1), [folder])
            except TooMany:
                self._crowded.add(folder)
            except Denied as denial:
                self._denials[folder] = denial
        return folder in self._crowded or self._listings.get(folder) is not None

    def listing(self, url: str) -> Listing:
        self.load([url], deep=False)
        return self._listings[_slashed(url)] or Listing(set(), set())

    def load(self, folders: Iterable[str], deep: bool) -> None:
        slashed = list(map(_slashed, folders))
        if deep:
            self._for_each(self._walk, [each for each in slashed if not self._is_walked(each)])
        self._for_each(self._list, [each for each in slashed if each not in self._listings])
        if left_out := sorted(self._left_out - self._reported):
            self._reported.update(left_out)
            warn(
                f"Whatever lies under {listed(left_out, 3)} is left out, because of the doubled slash. Rename those "
                "objects, or give a list of their URLs."
            )

    def _is_walked(self, folder: str) -> bool:
        listing = self._listings.get(folder)
        return (listing is not None and not listing.folders) or folder.startswith(tuple(self._walked))

    async def _list(self, folder: str, most: int | None = None) -> None:
        try:
            self._note(folder, await (await self._access.store(folder)).entries(folder, most), deep=False)
        except Missing:
            self._listings[folder] = None

    async def _walk(self, folder: str) -> None:
        with contextlib.suppress(Missing):
            if paths := await (await self._access.store(folder)).below(folder):
                self._note(folder, paths, deep=True)
                self._walked.append(folder)

    def _note(self, root: str, paths: list[str], deep: bool) -> None:
        found = {"": Listing(set(), set())}
        for path in paths:
            cut = path.rfind("/") + 1
            if (below := path[:cut]) not in found:
                if below.startswith("/") or "//" in below:  # No disk has a folder without a name.
                    self._left_out.add(root + below[: ("/" + below).index("//") + 1])
                    continue
                above = ""
                for name in below[:-1].split("/"):
                    found[above].folders.add(name)
                    found.setdefault(above := f"{above}{name}/", Listing(set(), set()))
            if name := path[cut:]:
                found[below].files.add(name)
        self._listings.update({root + below: listing for below, listing in found.items() if deep or not below})

    def glance(self, folders: Iterable[str]) -> None:
        """Prepares `names` for all of these at once."""
        self._for_each(self._glance, [each for each in map(_slashed, folders) if self._needs_a_glance(each)])

    def names(self, url: str) -> set[str]:
        """For a manifest, which must work without: none if the folder cannot be listed, or is very large."""
        self.glance([url])
        return {name.rstrip("/") for name in self._glances.get(_slashed(url), ())}

    def is_listed_as_a_file(self, url: str) -> bool:
        """Among `names`. It takes a request for each folder, where `kind` takes one for each file."""
        folder, name = _parted(urls.resolved(url))
        self.glance([folder])
        return not url.endswith("/") and name in self._glances.get(folder, ())

    def has_names(self, url: str) -> bool:
        self.glance([url])
        return bool(self._glances.get(_slashed(url)))

    def _needs_a_glance(self, folder: str) -> bool:
        """A cell such as a date looks like a path, and its first part alone shows that it is none."""
        if folder in self._glances:
            return False
        while (parted := _parted(folder))[1]:
            folder, name = parted
            if names := self._glances.get(folder):
                return name + "/" in names
        return True

    async def _glance(self, folder: str) -> None:
        names = []
        with contextlib.suppress(Missing, Denied, TooMany):
            names = await (await self._access.store(folder)).entries(folder, _MOST_GLANCED_AT)
        self._glances[folder] = set(names)

    def _head(self, url: str) -> Reply | None:
        if url not in self._heads:
            self._for_each(self._read_head, [url])
        return self._heads[url]

    async def _read_head(self, url: str) -> None:
        head = None
        try:
            head = await self._access.read(url, (0, _HEAD_BYTES))
        except Denied as denial:
            self._denials[url] = denial
        except Missing:
            pass
        self._heads[url] = head

    def head(self, url: str) -> Reply:
        if (head := self._head(urls.resolved(url))) is None:
            self.raise_if_denied(url)
            raise DataError(f"{shown(url)} does not exist. Correct the URL.")
        return head

    def edition(self, url: str) -> int:
        """For what is kept on disk. The first bytes count too, since a server's version may be coarse or lacking."""
        head = self.head(url)
        return stamp_of(b"%d " % head.edition + head.data)

    def open(self, url: str, on_progress: Callable[[], None]) -> BinaryIO:
        return io.BufferedReader(RemoteFile(self._access, url, self.head(url), on_progress), _HEAD_BYTES)

    def side_by_side(self, read: Callable[[str], T], paths: Sequence[str]) -> list[T]:
        threads, context, results = min(len(paths), _threads.get()), contextvars.copy_context(), list[T]()
        context.run(_threads.set, max(1, _threads.get() // threads))
        pool = concurrent.futures.ThreadPoolExecutor(threads)
        try:
            for start in range(0, len(paths), _SOURCES_IN_A_GROUP):
                group = paths[start : start + _SOURCES_IN_A_GROUP]
                objects = (urls.resolved(each) for each in group if urls.is_url(each) and not each.endswith("/"))
                self._for_each(self._read_head, [each for each in objects if each not in self._heads])
                results += pool.map(lambda path: context.copy().run(read, path), group)
        finally:  # After an error, those under way end when the survey is closed.
            pool.shutdown(wait=False, cancel_futures=True)
        return results


def _slashed(url: str) -> str:
    return urls.resolved(url if url.endswith("/") else url + "/")


def _parted(url: str) -> tuple[str, str]:
    """The folder that it is in, and its name; a bucket has none."""
    root, rest = urls.split(url)
    above, slash, name = rest.rstrip("/").rpartition("/")
    return root + above + slash, name
