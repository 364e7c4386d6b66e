"""File system queries that take a path or a URL. Formats use them for both, so both give the same samples."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from feedline.core import files, urls

if TYPE_CHECKING:
    from feedline.storage.listing import Listings

T = TypeVar("T")
_current: contextvars.ContextVar[Callable[[], "Listings"]] = contextvars.ContextVar("listings")


@contextlib.contextmanager
def caching_listings() -> Iterator[None]:
    """The context that queries about URLs need. Their results are cached until the outermost context ends."""
    if _current.get(None):
        yield
        return
    with contextlib.ExitStack() as cleanup:

        @functools.cache
        def begun() -> "Listings":
            from feedline.storage.listing import Listings

            return cleanup.enter_context(contextlib.closing(Listings()))

        cleanup.callback(_current.reset, _current.set(begun))
        yield


def listings() -> "Listings":
    return _current.get()()


def is_folder(path: str) -> bool:
    return listings().kind(path) == "folder" if urls.is_url(path) else os.path.isdir(path)


def is_file(path: str) -> bool:
    return listings().kind(path) == "file" if urls.is_url(path) else os.path.isfile(path)


def exists(path: str) -> bool:
    return listings().kind(path) is not None if urls.is_url(path) else os.path.exists(path)


def real(path: str) -> str:
    if not urls.is_url(path):
        return os.path.realpath(path)
    root, rest = urls.split(urls.resolved(path))
    return root + rest.rstrip("/")


def absolute(path: str) -> str:
    return path if urls.is_url(path) else os.path.abspath(path)


def edition(path: str) -> int:
    """A number that changes when the file is rewritten."""
    return listings().edition(path) if urls.is_url(path) else files.edition(os.stat(path))


@contextlib.contextmanager
def binary(path: str, on_progress: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """Opens a file or a URL for reading. `on_progress` is called as the parts of an object arrive."""
    with caching_listings(), listings().open(path, on_progress) if urls.is_url(path) else open(path, "rb") as file:
        yield file


def expect(folders: Iterable[str], deep: bool) -> None:
    """Prefetches the listings of remote folders that are about to be walked, recursively if `deep`."""
    if remote := list(filter(urls.is_url, folders)):
        listings().load(remote, deep)


def each(read: Callable[[str], T], paths: Sequence[str]) -> list[T]:
    """Calls `read` on each path, and returns the results in order. URLs are read concurrently."""
    if len(paths) > 1 and urls.is_url(paths[0]):
        return listings().map_concurrently(read, paths)
    return list(map(read, paths))
