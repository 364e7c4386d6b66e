"""What readers ask of a disk, for a path or a URL. One reader serves both, so they cannot differ in what they find."""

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
_current: contextvars.ContextVar[Callable[[], "Listings"]] = contextvars.ContextVar("survey")


@contextlib.contextmanager
def surveying() -> Iterator[None]:
    """URLs can be asked about only within this. Their answers are kept until the outermost ends."""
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


def survey() -> "Listings":
    return _current.get()()


def is_folder(path: str) -> bool:
    return survey().kind(path) == "folder" if urls.is_url(path) else os.path.isdir(path)


def is_file(path: str) -> bool:
    return survey().kind(path) == "file" if urls.is_url(path) else os.path.isfile(path)


def exists(path: str) -> bool:
    return survey().kind(path) is not None if urls.is_url(path) else os.path.exists(path)


def real(path: str) -> str:
    if not urls.is_url(path):
        return os.path.realpath(path)
    root, rest = urls.split(urls.resolved(path))
    return root + rest.rstrip("/")


def absolute(path: str) -> str:
    return path if urls.is_url(path) else os.path.abspath(path)


def edition(path: str) -> int:
    """Differs once the file has been written again."""
    return survey().edition(path) if urls.is_url(path) else files.edition(os.stat(path))


@contextlib.contextmanager
def binary(path: str, on_progress: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """Open for reading. `on_progress` is called as the parts of an object arrive."""
    with surveying(), survey().open(path, on_progress) if urls.is_url(path) else open(path, "rb") as file:
        yield file


def expect(folders: Iterable[str], deep: bool) -> None:
    """Lists at once those that are URLs, with all below them if `deep`, since they are about to be walked."""
    if remote := list(filter(urls.is_url, folders)):
        survey().load(remote, deep)


def each(read: Callable[[str], T], paths: Sequence[str]) -> list[T]:
    """The results in order. URLs are read side by side."""
    if len(paths) > 1 and urls.is_url(paths[0]):
        return survey().side_by_side(read, paths)
    return list(map(read, paths))
