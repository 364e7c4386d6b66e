"""Remembering signed redirects until they expire, so that a shard costs one request of a quota, not one a sample."""

import asyncio
import contextlib
import datetime
import time
import weakref
from urllib.parse import parse_qsl

_MOST_REMEMBERED = 20_000  # A signed URL has 1 or 2 kB.
_SECONDS_OF_MARGIN, _SECONDS_BY_DEFAULT, _MOST_SECONDS = 5, 300, 3600


class Redirects:
    def __init__(self) -> None:
        self._targets: dict[str, tuple[str, float]] = {}
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def target(self, url: str) -> str | None:
        target, expiry = self._targets.get(url, (None, 0.0))
        return target if time.time() < expiry else None

    def turn(self, url: str) -> contextlib.AbstractAsyncContextManager[object]:
        """Lets one request at a time ask the Hub where a file is, so that the others can use its answer."""
        if not _is_on_a_hub(url) or self.target(url):
            return contextlib.nullcontext()
        return self._locks.setdefault(url, asyncio.Lock())

    def remember(self, url: str, target: str) -> None:
        """`target` is where the request for `url` has ended. Outside a Hub, it counts only if it has an expiry."""
        now, expiry = time.time(), _expiry(target) if target != url else None
        if expiry is None and _is_on_a_hub(url):
            expiry = now + _SECONDS_BY_DEFAULT
        if expiry is not None:
            if len(self._targets) >= _MOST_REMEMBERED:
                del self._targets[next(iter(self._targets))]
            self._targets[url] = target, min(expiry - min(_SECONDS_OF_MARGIN, (expiry - now) / 4), now + _MOST_SECONDS)

    def forget(self, url: str) -> None:
        self._targets.pop(url, None)


def _is_on_a_hub(url: str) -> bool:
    """The Hub's mirrors have other hosts, but the same paths."""
    return "/resolve/" in url


def _expiry(url: str) -> float | None:
    """When a URL that CloudFront, S3, GCS or Azure has signed stops working."""
    query = {name.lower(): value for name, value in parse_qsl(url.partition("?")[2])}
    with contextlib.suppress(ValueError, KeyError, OverflowError):
        for maker in ("x-amz", "x-goog"):
            if f"{maker}-expires" in query:
                signed = datetime.datetime.fromisoformat(query[f"{maker}-date"])
                return signed.timestamp() + int(query[f"{maker}-expires"])
        if "expires" in query:
            return float(int(query["expires"]))
        return datetime.datetime.fromisoformat(query["se"]).timestamp()
    return None
