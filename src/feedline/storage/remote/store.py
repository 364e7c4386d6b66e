"""The interface that each storage protocol implements."""

import abc
import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from feedline.core.errors import DataError, shown
from feedline.storage.remote.replies import Missing, Reply, Span

T = TypeVar("T")
LISTING_SLOWNESS = 5
WHOLE_LISTING_SLOWNESS = 100
"""For a library that lists all of a folder's pages in one call."""
_MAX_DEPTH = 64


class TooMany(Exception):
    """A folder has more entries than were asked for."""


class Store(abc.ABC):
    """A store's methods retry transient failures, and then raise `Missing`, `Denied` or another `DataError`."""

    @abc.abstractmethod
    async def open(self) -> None: ...

    @abc.abstractmethod
    async def close(self) -> None: ...

    @abc.abstractmethod
    async def read(self, url: str, span: Span) -> Reply:
        """Reads an object or a span of it. A span that goes past the object's end is clipped."""

    async def about(self, url: str) -> Reply:
        """Asks for an object's size and version. It uses GET, since a signed URL is valid for no other method."""
        return await self.read(url, (0, 1))

    @abc.abstractmethod
    async def entries(self, folder: str, most: int | None = None) -> list[str]:
        """The names in a folder, unsorted. The folder's URL ends in a slash, and so do the names of subfolders.

        It may raise `TooMany` instead of finishing a listing that is longer than `most`.
        """

    async def below(self, folder: str, depth: int = 0) -> list[str]:
        """The relative paths of all files below a folder, and at least of those subfolders that hold no file."""
        if depth > _MAX_DEPTH:
            raise DataError(
                f"{shown(folder)} lies over {_MAX_DEPTH} folders deep. Remove the link that leads in a loop."
            )

        async def within(name: str) -> list[str]:
            try:
                return [name + path for path in await self.below(folder + name, depth + 1)]
            except Missing:
                return []

        names = await self.entries(folder)
        deeper = await gather_or_cancel(within(name) for name in names if name.endswith("/"))
        return names + [path for paths in deeper for path in paths]


async def gather_or_cancel(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Awaits the calls concurrently, and returns their results in order. The first error cancels the others."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def is_utf8(key: str) -> bool:
    """Whether the name is valid UTF-8. Every object's key is, but a file's name need not be."""
    return key.isascii() or not any("\ud800" <= character <= "\udfff" for character in key)
