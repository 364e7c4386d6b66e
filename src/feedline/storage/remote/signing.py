"""Signing GETs with SigV4 by copying a request that botocore has made, in a hundredth of botocore's time."""

import functools
import hashlib
import hmac
import re
import time
from typing import Any, Self
from urllib.parse import quote, urlsplit

_SCHEME = "AWS4-HMAC-SHA256"
_SIGNED_FOR_S3 = re.compile(_SCHEME + r" Credential=.+/\d{8}/([^/]+)/s3/aws4_request,")
_NO_BODY = hashlib.sha256().hexdigest()
# The checksum mode only asks for a header that botocore would check; a session token belongs to S3 Express.
_NOT_COPIED = ("x-amz-date", "x-amz-security-token", "x-amz-content-sha256", "x-amz-checksum-mode")


class Pattern:
    """The endpoint, the style of address, the region and the extra headers that a bucket has turned out to need."""

    def __init__(self, bucket_url: str, region: str | None, headers: dict[str, str]) -> None:
        """With no region, requests are anonymous."""
        parts = urlsplit(bucket_url)
        self.url, self._path, self._region = bucket_url, parts.path, region
        host = parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80").lower()
        self._headers = headers | {"host": host, "x-amz-content-sha256": _NO_BODY}

    @classmethod
    def of(cls, request: Any, key: str) -> Self | None:
        """The pattern of botocore's request for `key`, or None if only botocore can make that kind of request."""
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        signed = _SIGNED_FOR_S3.match(headers.get("authorization", ""))
        is_unusual = "x-amz-s3session-token" in headers or ("authorization" in headers and not signed)
        if is_unusual or not request.url.endswith("/" + _escaped(key)):
            return None
        extra = {name: value for name, value in headers.items() if name.startswith("x-amz-")}
        extra = {name: value for name, value in extra.items() if name not in _NOT_COPIED}
        return cls(request.url.removesuffix(_escaped(key)), signed[1] if signed else None, extra)

    def request(self, key: str, keys: Any) -> tuple[str, dict[str, str]]:
        """Returns the path and the signed headers of a GET. `keys` are botocore's frozen credentials."""
        key, headers = _escaped(key), self._headers.copy()
        if self._region is None:
            return self._path + key, headers
        headers["x-amz-date"] = now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        if keys.token:
            headers["x-amz-security-token"] = keys.token
        names = sorted(headers)
        lines, listed = "".join(f"{name}:{headers[name]}\n" for name in names), ";".join(names)
        digest = hashlib.sha256(f"GET\n{self._path}{key}\n\n{lines}\n{listed}\n{_NO_BODY}".encode()).hexdigest()
        scope = f"{now[:8]}/{self._region}/s3/aws4_request"
        statement = f"{_SCHEME}\n{now}\n{scope}\n{digest}".encode()
        signature = hmac.new(_daily_key(keys.secret_key, scope), statement, "sha256").hexdigest()
        headers["authorization"] = (
            f"{_SCHEME} Credential={keys.access_key}/{scope}, SignedHeaders={listed}, Signature={signature}"
        )
        return self._path + key, headers


def _escaped(key: str) -> str:
    return quote(key, "/~")


@functools.lru_cache(8)
def _daily_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
