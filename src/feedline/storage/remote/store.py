"""What each protocol has to provide."""

import abc
import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from feedline.core.errors import DataError, shown
from feedline.storage.remote.replies import Missing, Reply, Span

T = TypeVar("T")
LISTING_SLOWNESS = 5
_DEEPEST = 64


class TooMany(Exception):
    """A folder has more entries than were asked for."""


class Store(abc.ABC):
    """Its methods retry what may pass, and then raise `Missing`, `Denied` or another `DataError`."""

    @abc.abstractmethod
    async def open(self) -> None: ...

    @abc.abstractmethod
    async def close(self) -> None: ...

    @abc.abstractmethod
    async def read(self, url: str, span: Span) -> Reply:
        """A span that goes past the object's end gives what there is."""

    async def about(self, url: str) -> Reply:
        """For the size and the version. It is a GET, since a signed URL is good for no other method."""
        return await self.read(url, (0, 1))

    @abc.abstractmethod
    async def entries(self, folder: str, most: int | None = None) -> list[str]:
        """The names in a folder, in no order. Its URL ends in a slash, and so do the names of folders.

        It may raise `TooMany` to spare the rest of a listing that is longer than `most`.
        """

    async def below(self, folder: str, depth: int = 0) -> list[str]:
        """The relative paths of all its files, and at least those folders that hold none."""
        if depth > _DEEPEST:
            raise DataError(f"{shown(folder)} lies over {_DEEPEST} folders deep. Remove the link that leads in a loop.")

        async def within(name: str) -> list[str]:
            try:
                return [name + path for path in await self.below(folder + name, depth + 1)]
            except Missing:
                return []

        names = await self.entries(folder)
        deeper = await together(within(name) for name in names if name.endswith("/"))
        return names + [path for paths in deeper for path in paths]


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Their results in order. The first error is raised, and ends the others."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
