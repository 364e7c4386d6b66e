"""The store for any fsspec file system that has no store of its own, which it uses through blocking calls."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from feedline.core.errors import BadSample, FeedlineError
from feedline.core.files import MAX_FILE_BYTES, TOO_LARGE
from feedline.storage.remote import quotas, replies
from feedline.storage.remote.pacing import Pacer
from feedline.storage.remote.replies import CUT_SHORT, Missing, Reply, Span, TransientError, denied, described
from feedline.storage.remote.store import WHOLE_LISTING_SLOWNESS, Store

T = TypeVar("T")
# Each file system has its own key for an object's version. The most reliable come first.
_VERSIONS = ("etag", "generation", "md5hash", "sha256", "blob_id", "sha")
_TIMES = ("mtime", "lastmodified", "last_modified", "modified", "modify", "updated", "created")
_CONNECTIONS, _SHARED_CALLS = 16, 64
# Blocking calls report no progress, so their timeout has to grow with their size.
_SLOWEST_BYTES_A_SECOND, _USUAL_BYTES = 1 << 18, 1 << 21


class GenericStore(Store):
    def __init__(self, kind: Any, root: str) -> None:
        self._kind, self._root = kind, root
        self._pacer = Pacer(_SHARED_CALLS if kind.async_impl else _CONNECTIONS)
        self._idle: list[Any] = []

    def _connected(self) -> Any:
        options = self._kind._get_kwargs_from_urls(self._root)
        return self._kind(**options, skip_instance_cache=True, use_listings_cache=False)

    async def open(self) -> None:
        # If a single connection cannot be made now, each request tries again.
        with contextlib.suppress(*() if self._kind.async_impl else (ConnectionError, TimeoutError)):
            self._idle.append(await _in_a_thread(self._connected))

    async def close(self) -> None:
        self._idle.clear()

    def _with_filesystem(self, url: str, call: Callable[[Any, str], T]) -> T:
        """Each call gets its own synchronous file system, which may be one connection. One that fails is discarded."""
        if self._kind.async_impl:
            return call(self._idle[0], self._kind._strip_protocol(url))
        try:
            files = self._idle.pop()
        except IndexError:
            files = self._connected()
        try:
            result = call(files, self._kind._strip_protocol(url))
        except (FileNotFoundError, Missing):
            self._idle.append(files)
            raise
        self._idle.append(files)
        return result

    async def _call(self, url: str, call: Callable[[Any, str], T], size: int = 0, slowness: float = 1) -> T:
        async def attempt(stall: float) -> T:
            try:
                async with asyncio.timeout(stall + size / _SLOWEST_BYTES_A_SECOND):
                    return await _in_a_thread(lambda: self._with_filesystem(url, call))
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                raise Missing from None
            except (FeedlineError, TransientError, TimeoutError):
                raise
            except Exception as error:
                raise _translated(error, url) from None

        return await self._pacer.run(url, attempt, slowness)

    async def about(self, url: str) -> Reply:
        return await self._call(url, _about)

    async def read(self, url: str, span: Span) -> Reply:
        """fsspec does not say which version it has read. A span needs that, so it is asked for afterwards."""
        if span:
            return await self._call(url, lambda files, path: _part(files, path, *span), span[1])
        if self._kind.async_impl:  # These speak HTTP, which notices a short body by itself.
            data = await self._call(url, lambda files, path: bytes(files.cat_file(path)), _USUAL_BYTES)
            if len(data) > MAX_FILE_BYTES:
                raise BadSample(TOO_LARGE)
            return Reply(data, len(data), "")
        before = await self.about(url)
        if before.size > MAX_FILE_BYTES:
            raise BadSample(TOO_LARGE)
        return await self._call(url, lambda files, path: _whole(files, path, before), max(0, before.size))

    async def entries(self, folder: str, most: int | None = None) -> list[str]:
        return await self._call(folder, names_in, slowness=WHOLE_LISTING_SLOWNESS)


def _translated(error: Exception, url: str) -> Exception:
    """Each library has its own errors. Unless one shows an HTTP status, there is no telling whether it is transient."""
    response, why = getattr(error, "response", None), described(error)
    found = [getattr(each, name, None) for each in (error, response) for name in ("status_code", "status", "code")]
    status = next((each for each in found if isinstance(each, int) and 400 <= each < 600), 0)
    # For a 403, gcsfs raises a plain OSError.
    if isinstance(error, PermissionError) or status in (401, 403) or why.startswith("Forbidden"):
        return denied(url, why, "Check the credentials in fsspec's settings.")
    headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
    return TransientError(why, quotas.wait_asked(status, headers) if replies.is_transient(status) else None)


def _about(files: Any, path: str) -> Reply:
    info = {name.lower(): value for name, value in files.info(path).items()}
    if info.get("type") == "directory":
        raise Missing("is a folder, not an image")
    version = next((str(info[name]) for name in (*_VERSIONS, *_TIMES) if info.get(name)), "")
    return Reply(b"", -1 if info.get("size") is None else int(info["size"]), version)


def _part(files: Any, path: str, start: int, length: int) -> Reply:
    data, after = bytes(files.cat_file(path, start=start, end=start + length)), _about(files, path)
    if len(data) < min(length, after.size - start):
        raise TransientError(CUT_SHORT)
    return after._replace(data=data)


def _whole(files: Any, path: str, before: Reply) -> Reply:
    data = bytes(files.cat_file(path))
    if len(data) < before.size and len(data) < _about(files, path).size:
        raise TransientError(CUT_SHORT)
    return before._replace(data=data)


def names_in(files: Any, path: str) -> list[str]:
    names = []
    for entry in files.ls(path, detail=True):
        own, is_folder = entry["name"].strip("/"), entry["type"] == "directory"
        if own != path.strip("/"):
            names.append(own.rpartition("/")[2] + "/" * is_folder)
        elif not is_folder and not entry["name"].endswith("/"):  # The listing of a file is that file.
            raise Missing
    return names


async def _in_a_thread(call: Callable[[], T]) -> T:
    """Runs `call` in a daemon thread. In an executor, a hung call would hold a thread and block the process's exit."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="storage-call", daemon=True).start()
    return await asyncio.wrap_future(future)
