"""GETs from S3 that bypass botocore, which spends more CPU time on a photo than decoding it takes."""

import importlib
import ssl
import urllib.request
from typing import Any, Self
from urllib.parse import urlsplit

from feedline.core.files import MAX_FILE_BYTES
from feedline.storage.remote import replies
from feedline.storage.remote.connections import Connections
from feedline.storage.remote.replies import Missing, Reply, Span, TransientError
from feedline.storage.remote.signing import Pattern

_LONGEST_ERROR = 1 << 16


class Shortcut:
    """Handles only ordinary responses. For any other, `read` returns None and botocore repeats the request."""

    def __init__(self, pattern: Pattern, credentials: Any, tls: ssl.SSLContext | None) -> None:
        self._pattern, self._credentials, self._connections = pattern, credentials, Connections(pattern.url, tls)

    @classmethod
    def beside(cls, client: Any, credentials: Any, pattern: Pattern) -> Self | None:
        """A shortcut with the botocore client's settings, or None if that uses a proxy or a client certificate."""
        target, config = urlsplit(pattern.url), client.meta.config
        is_proxied = target.scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(target.netloc)
        verify = getattr(getattr(getattr(client, "_endpoint", None), "http_session", None), "_verify", None)
        if is_proxied or config.proxies or config.client_cert or verify is None:
            return None
        return cls(pattern, credentials, _tls(verify) if target.scheme == "https" else None)

    async def read(self, key: str, span: Span, stall: float) -> Reply | None:
        # Credentials are fetched for each read, since that is when botocore renews those that are about to expire.
        keys = self._credentials and await self._credentials.get_frozen_credentials()
        path, headers = self._pattern.request(key, keys)
        if span:
            headers["range"] = replies.range_of(span)
        try:
            answer = await self._connections.get(
                path, headers, stall, span[1] + _LONGEST_ERROR if span else MAX_FILE_BYTES
            )
        except ssl.SSLCertVerificationError:
            return None
        if answer is None:
            return None
        status, headers, body = answer
        if replies.is_transient(status):
            raise TransientError(f"HTTP {status}")
        if body is None:
            return None
        if status == 200 and not span and len(body) <= MAX_FILE_BYTES:
            return Reply(body, len(body), replies.version_of(headers))
        if status == 206 and span:
            size = replies.total_size(headers, span)
            if len(body) != min(span[1], size - span[0]):
                raise TransientError(replies.CUT_SHORT)
            return Reply(body, size, replies.version_of(headers))
        if status == 404 and b"NoSuchKey" in body:
            raise Missing
        return None

    def close(self) -> None:
        self._connections.close()


def _tls(verify: bool | str) -> ssl.SSLContext:
    """A TLS context that trusts what botocore does: a given CA bundle, its default one, or all if `verify` is off."""
    bundle = importlib.import_module("botocore.httpsession").get_cert_path(verify or True)
    context = ssl.create_default_context(cafile=bundle)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
