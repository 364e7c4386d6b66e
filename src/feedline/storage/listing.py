"""A cache of remote listings and of the first bytes of objects, so that indexing makes no request twice."""

import concurrent.futures
import contextlib
import contextvars
import io
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import BinaryIO, Literal, NamedTuple, TypeVar

from feedline.core import account, urls
from feedline.core.errors import DataError, listed, shown
from feedline.storage.remote.access import Access
from feedline.storage.remote.replies import Denied, Missing, Reply, stamp_of
from feedline.storage.remote.store import TooMany, gather_or_cancel
from feedline.storage.remote_file import RemoteFile

T = TypeVar("T")
_HEAD_BYTES = 4096
_MAX_OPTIONAL_ENTRIES = 100_000
_SOURCES_IN_A_GROUP = 1024
_threads = contextvars.ContextVar("threads", default=8)
"""How many threads may read sources in this context. Nested lists, such as folders of shards, divide them up."""


class Listing(NamedTuple):
    folders: set[str]
    files: set[str]


class Listings:
    def __init__(self) -> None:
        self._access = Access()
        self._listings: dict[str, Listing | None] = {}
        """The key is a URL that ends in a slash. The value is None if there is no such folder."""
        self._large_folders: set[str] = set()
        """Folders that are known to exist, but were too large for that check to list them in full."""
        self._walked: list[str] = []
        self._optional_listings: dict[str, set[str]] = {}
        self._heads: dict[str, Reply | None] = {}
        self._denials: dict[str, Denied] = {}
        self._left_out: set[str] = set()
        self._reported: set[str] = set()

    def close(self) -> None:
        self._access.close()

    def _for_each(self, ask: Callable[[str], Awaitable[None]], subjects: Iterable[str]) -> None:
        if distinct := list(dict.fromkeys(subjects)):
            self._access.start(gather_or_cancel(map(ask, distinct))).result()

    def kind(self, url: str) -> Literal["file", "folder"] | None:
        """What is at the URL. A denial gives None, as a policy may allow a folder but not the object of that name."""
        url = urls.resolved(url)
        may_be_a_folder = url == urls.without_query(url)
        may_be_a_file = bool(urls.split(url)[1]) and not url.endswith("/")
        if may_be_a_folder and (known := self._as_listed(url)) != "unknown":
            return known
        is_named_as_a_file = "." in url.rpartition("/")[2]
        # An empty object may be a folder's marker.
        if may_be_a_file and is_named_as_a_file and (head := self._head(url)) and head.data:
            return "file"
        if may_be_a_folder and self._is_folder(_folder_url(url)):
            return "folder"
        return "file" if may_be_a_file and self._head(url) else None

    def _as_listed(self, url: str) -> Literal["file", "folder", "unknown"] | None:
        parent, name = _parent_and_name(url)
        if not name or (listing := self._listings.get(parent)) is None:
            return "unknown"
        if name in listing.folders:
            return "folder"
        return "file" if name in listing.files and not url.endswith("/") else None

    def raise_if_denied(self, url: str) -> None:
        url = urls.resolved(url)
        if denial := self._denials.get(url) or self._denials.get(_folder_url(url)):
            raise denial

    def _is_folder(self, folder: str) -> bool:
        if not (folder in self._listings or folder in self._large_folders or folder in self._denials):
            try:
                self._for_each(lambda folder: self._list(folder, most=1), [folder])
            except TooMany:
                self._large_folders.add(folder)
            except Denied as denial:
                self._denials[folder] = denial
        return folder in self._large_folders or self._listings.get(folder) is not None

    def listing(self, url: str) -> Listing:
        self.load([url], deep=False)
        return self._listings[_folder_url(url)] or Listing(set(), set())

    def load(self, folders: Iterable[str], deep: bool) -> None:
        slashed = list(map(_folder_url, folders))
        if deep:
            self._for_each(self._walk, [each for each in slashed if not self._is_walked(each)])
        self._for_each(self._list, [each for each in slashed if each not in self._listings])
        if left_out := sorted(self._left_out - self._reported):
            self._reported.update(left_out)
            account.doubt(
                f"Whatever lies under {listed(left_out, 3)} is left out, because of the doubled slash. Rename those "
                "objects, or give a list of their URLs."
            )

    def _is_walked(self, folder: str) -> bool:
        listing = self._listings.get(folder)
        return (listing is not None and not listing.folders) or folder.startswith(tuple(self._walked))

    async def _list(self, folder: str, most: int | None = None) -> None:
        try:
            self._store_listings(folder, await (await self._access.store(folder)).entries(folder, most), deep=False)
        except Missing:
            self._listings[folder] = None

    async def _walk(self, folder: str) -> None:
        with contextlib.suppress(Missing):
            if paths := await (await self._access.store(folder)).below(folder):
                self._store_listings(folder, paths, deep=True)
                self._walked.append(folder)

    def _store_listings(self, root: str, paths: list[str], deep: bool) -> None:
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

    def prefetch_names(self, folders: Iterable[str]) -> None:
        """Lists these folders concurrently, so that `names` can answer from the cache."""
        self._for_each(
            self._list_if_possible, [each for each in map(_folder_url, folders) if self._is_worth_listing(each)]
        )

    def names(self, url: str) -> set[str]:
        """A folder's names, or none if it is very large or cannot be listed. A manifest must work without them."""
        self.prefetch_names([url])
        return {name.rstrip("/") for name in self._optional_listings.get(_folder_url(url), ())}

    def is_listed_as_a_file(self, url: str) -> bool:
        """Whether the file is in its folder's `names`. This costs a request a folder, where `kind` costs one a file."""
        folder, name = _parent_and_name(urls.resolved(url))
        self.prefetch_names([folder])
        return not url.endswith("/") and name in self._optional_listings.get(folder, ())

    def has_names(self, url: str) -> bool:
        self.prefetch_names([url])
        return bool(self._optional_listings.get(_folder_url(url)))

    def _is_worth_listing(self, folder: str) -> bool:
        """False if it is listed already, or a parent's listing rules it out, as for a date that looks like a path."""
        if folder in self._optional_listings:
            return False
        while (parted := _parent_and_name(folder))[1]:
            folder, name = parted
            if names := self._optional_listings.get(folder):
                return name + "/" in names
        return True

    async def _list_if_possible(self, folder: str) -> None:
        names = []
        with contextlib.suppress(Missing, Denied, TooMany):
            names = await (await self._access.store(folder)).entries(folder, _MAX_OPTIONAL_ENTRIES)
        self._optional_listings[folder] = set(names)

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
        """A version for the disk cache. It hashes the first bytes too, as the server's may be coarse or missing."""
        head = self.head(url)
        return stamp_of(b"%d " % head.edition + head.data)

    def open(self, url: str, on_progress: Callable[[], None]) -> BinaryIO:
        return io.BufferedReader(RemoteFile(self._access, url, self.head(url), on_progress), _HEAD_BYTES)

    def map_concurrently(self, read: Callable[[str], T], paths: Sequence[str]) -> list[T]:
        threads, context, results = min(len(paths), _threads.get()), contextvars.copy_context(), list[T]()
        context.run(_threads.set, max(1, _threads.get() // threads))
        pool = concurrent.futures.ThreadPoolExecutor(threads)
        try:
            for start in range(0, len(paths), _SOURCES_IN_A_GROUP):
                group = paths[start : start + _SOURCES_IN_A_GROUP]
                objects = (urls.resolved(each) for each in group if urls.is_url(each) and not each.endswith("/"))
                self._for_each(self._read_head, [each for each in objects if each not in self._heads])
                results += pool.map(lambda path: context.copy().run(read, path), group)
        finally:  # After an error, reads that are still running end when `close` is called.
            pool.shutdown(wait=False, cancel_futures=True)
        return results


def _folder_url(url: str) -> str:
    return urls.resolved(url if url.endswith("/") else url + "/")


def _parent_and_name(url: str) -> tuple[str, str]:
    """Splits a URL into its parent folder and its name. A bucket's name is empty."""
    root, rest = urls.split(url)
    above, slash, name = rest.rstrip("/").rpartition("/")
    return root + above + slash, name
