"""GETs from S3 that go around botocore, which spends more CPU time on a photo than decoding it takes."""

import importlib
import ssl
import urllib.request
from typing import Any, Self
from urllib.parse import urlsplit

from feedline.core.storage import transfer
from feedline.core.storage.pacing import MOST_IN_FLIGHT
from feedline.core.storage.replies import Missing, Reply, Span
from feedline.core.storage.signing import Pattern


class Shortcut:
    """It takes only plain answers. For any other, botocore makes the request again and has the last word."""

    def __init__(self, pattern: Pattern, credentials: Any, trust: ssl.SSLContext | bool) -> None:
        self._pattern, self._credentials = pattern, credentials
        self._session = transfer.aiohttp.ClientSession(
            connector=transfer.aiohttp.TCPConnector(limit=MOST_IN_FLIGHT, ssl=trust),
            cookie_jar=transfer.aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding",),
        )

    @classmethod
    def beside(cls, client: Any, credentials: Any, pattern: Pattern) -> Self | None:
        """None if the client connects in a way of its own: through a proxy, or with a certificate."""
        target, config = urlsplit(pattern.url), client.meta.config
        is_proxied = target.scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(target.netloc)
        verify = getattr(getattr(getattr(client, "_endpoint", None), "http_session", None), "_verify", None)
        if is_proxied or config.proxies or config.client_cert or verify is None:
            return None
        if target.scheme != "https" or not verify:
            return cls(pattern, credentials, bool(verify))
        bundle = importlib.import_module("botocore.httpsession").get_cert_path(verify)
        return cls(pattern, credentials, ssl.create_default_context(cafile=bundle))

    async def read(self, key: str, span: Span, stall: float) -> Reply | None:
        # Asked each time, since that is when botocore renews those that are about to expire.
        keys = self._credentials and await self._credentials.get_frozen_credentials()
        url, headers = self._pattern.request(key, keys)
        if span:
            headers["range"] = transfer.range_of(span)
        options = {"headers": headers, "allow_redirects": False}
        try:
            async with transfer.getting(self._session, url, stall, options) as response:
                if response.status in (200, 206):
                    return await transfer.reply_of(response.status, response.headers, response.content, span)
                if response.status == 404 and b"NoSuchKey" in await response.read():
                    raise Missing
                return None
        except transfer.Untrusted:
            return None

    async def close(self) -> None:
        await self._session.close()
