"""HTTP and HTTPS, with fsspec's session and settings. fsspec's own calls do not report the version that they read."""

import contextlib
import html
import re
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote, urljoin

from feedline.core import urls
from feedline.core.errors import DataError, shown
from feedline.storage.remote import transfer
from feedline.storage.remote.pacing import Pacer
from feedline.storage.remote.replies import Missing, Reply, Span, denied, described, range_of
from feedline.storage.remote.store import LISTING_SLOWNESS, Store

_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)')""", re.IGNORECASE)
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_UNESCAPED = "%/:@!$&'()*+,;=?"


class WebStore(Store):
    def __init__(self, kind: Any) -> None:
        self._files, self._pacer = kind(asynchronous=True, skip_instance_cache=True), Pacer()
        self._session: Any = None

    async def open(self) -> None:
        self._session = await self._files.set_session()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    @contextlib.asynccontextmanager
    async def _getting(self, url: str, span: Span, stall: float) -> AsyncIterator[Any]:
        headers = {**self._files.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        headers |= {"Range": range_of(span)} if span else {}
        options = self._files.kwargs | {"headers": headers}
        try:
            async with transfer.getting(self._session, _escaped(url), stall, options) as response:
                if response.status in (404, 410):
                    raise Missing
                if response.status not in (200, 206, transfer.PAST_THE_END):
                    remedy = "Check the URL and its credentials; a signed one may have expired."
                    raise denied(url, f"HTTP {response.status} {response.reason}", remedy)
                yield response
        except transfer.Untrusted as error:
            raise DataError(
                f"{shown(url)} has no connection that can be trusted ({urls.scrubbed(str(error), url)}). If its "
                "certificate is your own, name that in SSL_CERT_FILE."
            ) from None
        except ValueError as error:
            raise DataError(f"{shown(url)} is no URL ({urls.scrubbed(described(error), url)}). Correct it.") from None

    async def read(self, url: str, span: Span) -> Reply:
        async def attempt(stall: float) -> Reply:
            async with self._getting(url, span, stall) as response:
                if response.history and response.url.path.endswith("/") and response.content_type == "text/html":
                    raise Missing("is a folder, not an image")
                return await transfer.reply_of(response.status, response.headers, response.content, span)

        return await self._pacer.run(url, attempt)

    async def entries(self, folder: str, most: int | None = None) -> list[str]:
        """The folder's direct children that the server's index page links to."""

        async def attempt(stall: float) -> list[str]:
            async with self._getting(folder, None, stall) as response:
                if response.content_type != "text/html":
                    raise Missing
                page = await transfer.reply_of(response.status, response.headers, response.content, None)
                return _linked_names(str(response.url), page.data.decode(errors="surrogateescape"))

        return await self._pacer.run(folder, attempt, LISTING_SLOWNESS)


def _escaped(url: str) -> str:
    """Percent-encodes a URL. Existing escapes are kept, since whole URLs arrive escaped while file names do not."""
    root, rest = urls.split(url)
    return root + quote(_LONE_PERCENT.sub("%25", rest), _UNESCAPED, errors="surrogateescape")


def _linked_names(folder: str, page: str) -> list[str]:
    names, start = set(), urls.name_on_disk(folder)
    for double, single in _LINK.findall(page):
        link = urljoin(folder, html.unescape(double or single)).partition("#")[0]
        path = urls.name_on_disk(link)
        name = path[len(start) :]
        if "?" not in link and path.startswith(start) and name and "/" not in name[:-1]:
            names.add(urls.name_on_the_web(name))
    return list(names)
