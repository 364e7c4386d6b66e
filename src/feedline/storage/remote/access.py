"""An event loop's thread that runs all remote requests concurrently, and the stores that it has opened."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from feedline.core import urls
from feedline.core.errors import FeedlineError, Unavailable, shown
from feedline.storage.remote import protocols
from feedline.storage.remote.replies import Reply, Span, described
from feedline.storage.remote.store import Store

T = TypeVar("T")
_SECONDS_TO_SIGN_IN = 30
_SECONDS_TO_CLOSE = 2


class Access:
    """Any thread may `start` a coroutine. The async methods here may be awaited only inside such a coroutine.

    It has its own loop, so it works in a notebook, whose loop is running already. Settings and credentials are
    looked up when a store is first used.
    """

    def __init__(self) -> None:
        self._stores: dict[str, asyncio.Task[Store]] = {}
        self._loop, self._lock, self._is_closed = asyncio.new_event_loop(), threading.RLock(), False
        self._thread = threading.Thread(target=self._run, name="storage", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_forever()

    def start(self, call: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """Runs a coroutine on the loop's thread. Cancelling the future ends its requests."""
        with self._lock:
            if not self._is_closed:
                return asyncio.run_coroutine_threadsafe(call, self._loop)
        call.close()
        raise concurrent.futures.CancelledError

    def close(self) -> None:
        """Cancels all running requests, and closes the stores."""
        with self._lock:
            if self._is_closed:
                return
            ending, self._is_closed = self.start(self._end()), True
        ending.add_done_callback(lambda _: self._loop.call_soon_threadsafe(self._loop.stop))
        self._thread.join(_SECONDS_TO_CLOSE)

    async def _end(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        for store in await asyncio.gather(*self._stores.values(), return_exceptions=True):
            if isinstance(store, Store):
                await store.close()

    async def store(self, url: str) -> Store:
        key = protocols.key_of(url)
        opening = self._stores.get(key)
        if opening is None or (opening.done() and opening.exception()):  # The user may have signed in since.
            opening = self._stores[key] = asyncio.create_task(self._opened(url))
        return opening.result() if opening.done() else await asyncio.shield(opening)

    async def _opened(self, url: str) -> Store:
        try:
            async with contextlib.AsyncExitStack() as undoing, asyncio.timeout(_SECONDS_TO_SIGN_IN):
                store = protocols.store_for(url)
                undoing.push_async_callback(store.close)
                await store.open()
                undoing.pop_all()
        except FeedlineError:
            raise
        except Exception as error:
            why = f"no answer in {_SECONDS_TO_SIGN_IN} s" if isinstance(error, TimeoutError) else described(error)
            raise Unavailable(
                f"Cannot connect to {shown(urls.split(url)[0])}: {urls.scrubbed(why, url)}. Check the URL, the "
                "network, and fsspec's settings for its protocol."
            ) from None
        return store

    async def read(self, url: str, span: Span = None) -> Reply:
        return await (await self.store(url)).read(urls.resolved(url), span)

    async def about(self, url: str) -> Reply:
        return await (await self.store(url)).about(urls.resolved(url))
