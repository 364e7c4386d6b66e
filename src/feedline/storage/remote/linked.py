"""File systems that fsspec lists, and whose objects are read by HTTP with fsspec's credentials.

fsspec's own reads take several requests, hide the version and the server's quota, and repeat every redirect.
"""

import abc
import asyncio
import importlib
import json
import time
from typing import Any
from urllib.parse import quote

from feedline.core.errors import Unavailable
from feedline.storage.remote.generic import GenericStore, names_in
from feedline.storage.remote.replies import Missing, Reply, Span
from feedline.storage.remote.store import WHOLE_LISTING_SLOWNESS, is_utf8
from feedline.storage.remote.web import Link, WebStore

_SECONDS_OF_A_TOKEN, _SIGN_IN_SLOWNESS = 30, 5


class _LinkedStore(GenericStore):
    def __init__(self, kind: Any, root: str) -> None:
        super().__init__(kind, root)
        self._web, self._lock = WebStore(), asyncio.Lock()
        self._headers: dict[str, str] = {}
        self._headers_expiry, self._failure = 0.0, list[str]()

    @abc.abstractmethod
    async def _web_url(self, url: str) -> str | None:
        """The object's URL for HTTP, or None if only fsspec can read it."""

    @abc.abstractmethod
    def _credentials(self, files: Any, path: str) -> dict[str, str]:
        """The headers for each request. This may block."""

    async def open(self) -> None:
        await super().open()
        await self._web.open()

    async def close(self) -> None:
        await self._web.close()
        await super().close()

    async def _link(self, url: str) -> Link | None:
        if url == self._root or not is_utf8(url):
            raise Missing
        earlier = self._failure
        async with self._lock:
            if self._failure is not earlier:  # Each request in the queue would take as long to fail again.
                raise Unavailable(*self._failure)
            try:
                if time.monotonic() >= self._headers_expiry:
                    self._headers = await self._call(url, self._credentials, slowness=_SIGN_IN_SLOWNESS)
                    self._headers_expiry = time.monotonic() + _SECONDS_OF_A_TOKEN
                found = await self._web_url(url)
            except Unavailable as error:
                self._failure = [str(error)]
                raise
        return Link(found, self._headers) if found else None

    async def about(self, url: str) -> Reply:
        link = await self._link(url)
        return await (self._web.about(url, link) if link else super().about(url))

    async def read(self, url: str, span: Span) -> Reply:
        link = await self._link(url)
        return await (self._web.read(url, span, link) if link else super().read(url, span))


class GcsStore(_LinkedStore):
    async def _web_url(self, url: str) -> str | None:
        files = self._idle[0]
        payer = files.requester_pays and (files.project if files.requester_pays is True else files.requester_pays)
        return str(files.url(url)) + (f"&userProject={quote(payer)}" if payer else "")

    def _credentials(self, files: Any, path: str) -> dict[str, str]:
        files.credentials.apply(headers := dict[str, str]())
        return headers


class HubStore(_LinkedStore):
    """The Hugging Face Hub."""

    def __init__(self, kind: Any, root: str) -> None:
        super().__init__(kind, root)
        self._hub: Any = importlib.import_module("huggingface_hub")
        self._repositories: dict[str, dict[str, str]] = {}
        """The arguments of `hf_hub_url`, by the start of a URL up to the path in its repository."""

    async def _web_url(self, url: str) -> str | None:
        if url.startswith("hf://buckets/"):
            return None
        start = next(filter(url.startswith, self._repositories), None)
        if start is None:
            start, arguments = await self._call(url, lambda files, _: _repository(files, url), 0, _SIGN_IN_SLOWNESS)
            self._repositories[start] = arguments
        return str(self._hub.hf_hub_url(filename=url[len(start) :], **self._repositories[start]))

    def _credentials(self, files: Any, path: str) -> dict[str, str]:
        return dict(importlib.import_module("huggingface_hub.utils").build_hf_headers(token=files.token))

    async def entries(self, folder: str, most: int | None = None) -> list[str]:
        def listed(files: Any, path: str) -> list[str]:
            return names_in(files, _resolved(files, path).unresolve())

        return await self._call(folder, listed, slowness=WHOLE_LISTING_SLOWNESS)

    async def below(self, folder: str, depth: int = 0) -> list[str]:
        """One recursive listing takes less of the quota than a listing of each folder."""
        return await self._call(folder, _files_below, slowness=WHOLE_LISTING_SLOWNESS)


def _resolved(files: Any, path: str) -> Any:
    try:
        return files.resolve_path(path)
    except json.JSONDecodeError:
        raise
    except (ValueError, NotImplementedError):  # It names no repository.
        raise Missing from None


def _repository(files: Any, url: str) -> tuple[str, dict[str, str]]:
    found = _resolved(files, url)
    if not found.path_in_repo or not url.endswith(found.path_in_repo):
        raise Missing
    arguments = {name: getattr(found, name) for name in ("repo_id", "repo_type", "revision")}
    return url.removesuffix(found.path_in_repo), arguments | {"endpoint": files.endpoint}


def _files_below(files: Any, path: str) -> list[str]:
    start = _resolved(files, path).unresolve() + "/"
    return [name.removeprefix(start) for name in files.find(path) if name.startswith(start)]
