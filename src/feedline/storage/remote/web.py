"""HTTP and HTTPS through aiohttp, with fsspec's settings.

obstore's client does not do here: it hides a response's headers, refuses chunked bodies and servers without ranges,
drops a URL's login, and lists only through WebDAV.
"""

import html
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urljoin

from feedline.core import urls
from feedline.storage.remote import transfer
from feedline.storage.remote.pacing import Pacer
from feedline.storage.remote.replies import Missing, Reply, Span, range_of
from feedline.storage.remote.store import LISTING_SLOWNESS, Store
from feedline.storage.remote.web_client import WebClient

_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)')""", re.IGNORECASE)
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_UNESCAPED = "%/:@!$&'()*+,;=?"


class Link(NamedTuple):
    """Where an object of another protocol can be had over HTTP."""

    url: str
    headers: Mapping[str, str]


class WebStore(Store):
    def __init__(self) -> None:
        self._client, self._pacer = WebClient(), Pacer()

    async def open(self) -> None:
        await self._client.open()

    async def close(self) -> None:
        await self._client.close()

    async def about(self, url: str, link: Link | None = None) -> Reply:
        self._client.forget(_escaped(link.url if link else url))  # A remembered redirect leads to the old version.
        return await self.read(url, (0, 1), link)

    async def read(self, url: str, span: Span, link: Link | None = None) -> Reply:
        target, headers = link or (url, {})
        target, headers = _escaped(target), {**headers, "Range": range_of(span)} if span else headers

        async def attempt(stall: float) -> Reply:
            async with self._client.getting(url, target, headers, stall) as response:
                is_an_index = response.content_type == "text/html" and response.url.path.endswith("/")
                if is_an_index and not urls.without_query(target).endswith("/"):
                    raise Missing("is a folder, not an image")
                return await transfer.reply_of(response.status, response.headers, response.content, span)

        return await self._pacer.run(url, attempt)

    async def entries(self, folder: str, most: int | None = None) -> list[str]:
        """The folder's direct children that the server's index page links to."""

        async def attempt(stall: float) -> list[str]:
            async with self._client.getting(folder, _escaped(folder), {}, stall) as response:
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
