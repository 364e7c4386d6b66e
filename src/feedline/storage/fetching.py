"""Reading one object or member by its URL, and telling whether a cached one is still the same."""

import asyncio
import atexit
import functools
import os
from typing import NamedTuple

from feedline.core.errors import BadSample, FeedlineError, has_changed
from feedline.core.files import ABSENT, MAX_FILE_BYTES, TOO_LARGE, Home, Locator
from feedline.storage import waiting
from feedline.storage.remote import replies
from feedline.storage.remote.access import Access
from feedline.storage.remote.replies import Reply

Archives = dict[bytes, asyncio.Task[Reply]]
"""The request for each archive's size and version. A stream asks once for all of an archive's members."""


class Fetched(NamedTuple):
    data: bytes | None = None
    """None if the cached copy is still valid, or if the fetch failed."""
    stamp: int | None = None
    error: tuple[type[FeedlineError], str] | None = None
    """The error's type and text. Its traceback would keep the task, and all that the task has fetched, in memory."""


@functools.cache
def access() -> Access:
    """The process's shared `Access`. The first call is not thread-safe."""
    atexit.register((opened := Access()).close)
    return opened


os.register_at_fork(after_in_child=access.cache_clear)  # A fork does not copy the loop's thread.


async def fetch(file: Locator, cached: int | None, archives: Archives, limit: tuple[float, bool]) -> Fetched:
    """Fetches a file, unless it is unchanged. `cached` is the stamp of the cache's copy, or None if there is none.

    `limit` is `waiting.limit()` of whoever wants the file.
    """
    try:
        with waiting.limited_to(*limit):
            if file.archive:
                return await _member(file, file.archive, cached, archives)
            return await _object(os.fsdecode(file.name), cached)
    except FeedlineError as error:
        return Fetched(error=(type(error), str(error)))


async def _object(url: str, cached: int | None) -> Fetched:
    """An odd stamp is an edition. An even one is a digest of the content, which only the content can confirm."""
    if cached is not None and cached % 2 and (now := await access().about(url)).version and now.edition == cached:
        return Fetched(None, cached)
    reply = await access().read(url)
    return Fetched(reply.data, reply.edition if reply.version else replies.stamp_of(reply.data) - 1)


async def _member(file: Locator, archive: Home, cached: int | None, archives: Archives) -> Fetched:
    if file.length == ABSENT:
        raise replies.Missing
    if file.length > MAX_FILE_BYTES:
        raise BadSample(TOO_LARGE)
    url = os.fsdecode(archive.path)
    if cached is None and file.length:
        reply = await access().read(url, (file.offset, file.length))
        # A remembered redirect may have led to an older version. Asking for the current one replaces it.
        if reply.edition != archive.edition and (await access().about(url)).edition == archive.edition:
            reply = await access().read(url, (file.offset, file.length))
    else:
        asking = archives.get(archive.path)
        if asking is None or (asking.done() and asking.exception()):
            asking = archives[archive.path] = asyncio.create_task(access().about(url))
            # Retrieves the exception, which asyncio would log if every waiter has been cancelled.
            asking.add_done_callback(lambda task: task.cancelled() or task.exception())
        reply = (await asyncio.shield(asking))._replace(data=b"")
    if reply.edition != archive.edition:  # The offset may now be another sample's.
        raise has_changed(archive.origin)
    return Fetched(reply.data if cached is None else None, archive.edition)
