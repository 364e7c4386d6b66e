"""One GET with aiohttp: its proxy, its redirects, the server's quota, and what its failures mean."""

import asyncio
import collections
import contextlib
import functools
import importlib
import string
import urllib.request
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urljoin

from feedline.core import urls
from feedline.core.errors import DataError, FeedlineError, shown
from feedline.storage.remote import quotas, replies
from feedline.storage.remote.redirects import Redirects
from feedline.storage.remote.replies import Missing, TransientError, denied, described, is_transient

aiohttp: Any = importlib.import_module("aiohttp")
_fsspec: Any = importlib.import_module("fsspec")
_yarl: Any = importlib.import_module("yarl")
_READABLE, _REDIRECTS = (200, 206, replies.PAST_THE_END), (301, 302, 303, 307, 308)
_MOST_REDIRECTS, _MOST_SERVERS = 10, 4096
_STALLS_TO_RESOLVE = 4  # Without a limit, the requests that take turns would add up their stalls.
_SECRET_HEADERS = ("authorization", "cookie")


class WebClient:
    def __init__(self) -> None:
        kind = _fsspec.get_filesystem_class("https")
        session = dict(_fsspec.config.apply_config(kind, {}).get("client_kwargs") or {})
        # A session would send these to every host that a redirect names.
        headers, auth = session.pop("headers", {}), session.pop("auth", None)
        self._files = kind(asynchronous=True, skip_instance_cache=True, client_kwargs=session)
        self._options = {"auth": auth} | self._files.kwargs | {"allow_redirects": False}
        self._headers = {**headers, **self._options.pop("headers", {}), "Accept-Encoding": "identity"}
        self._proxy = session.get("proxy")
        self._proxy_for = functools.lru_cache(_MOST_SERVERS)(_proxy_for)
        self._redirects, self._quotas = Redirects(), collections.defaultdict[str, quotas.Quota](quotas.Quota)
        self._session: Any = None

    async def open(self) -> None:
        self._session = await self._files.set_session()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def forget(self, url: str) -> None:
        self._redirects.forget(url)

    @contextlib.asynccontextmanager
    async def getting(self, name: str, url: str, headers: Mapping[str, str], stall: float) -> AsyncIterator[Any]:
        """Yields a response with a body to read. `url` is sent as it is, and `name` is the URL that errors show."""
        with _translating(name):
            async with await self._response(url, self._headers | dict(headers), stall) as response:
                if response.status in (404, 410):
                    raise Missing
                if response.status not in _READABLE:
                    remedy = "Check the URL and its credentials; a signed one may have expired."
                    raise denied(name, f"HTTP {response.status} {response.reason}", remedy)
                yield response

    async def _response(self, url: str, headers: dict[str, str], stall: float) -> Any:
        async with asyncio.timeout(_STALLS_TO_RESOLVE * stall), self._redirects.turn(url):
            if (target := self._redirects.target(url)) is None:
                return await self._resolved(url, headers, stall)
        response, _ = await self._followed(url, target, headers, stall)
        if response.status in _READABLE or target == url:
            return response
        response.release()  # The signature may have ended sooner than it said.
        if self._redirects.target(url) == target:
            self._redirects.forget(url)
        return await self._response(url, headers, stall)

    async def _resolved(self, url: str, headers: dict[str, str], stall: float) -> Any:
        response, target = await self._followed(url, url, headers, stall)
        if response.status in _READABLE:
            self._redirects.remember(url, target)
        return response

    async def _followed(self, url: str, target: str, headers: dict[str, str], stall: float) -> tuple[Any, str]:
        """Follows redirects from `target`. aiohttp would requote them, which breaks a signature, and hide a quota."""
        home = _yarl.URL(url, encoded=True)
        for _ in range(_MOST_REDIRECTS + 1):
            response = await self._sent(
                home, home if target == url else _yarl.URL(target, encoded=True), headers, stall
            )
            if response.status not in _REDIRECTS or "location" not in response.headers:
                return response, target
            response.release()
            location = quote(response.headers["location"], string.punctuation, errors="surrogateescape")
            target = urljoin(target, location).partition("#")[0]
        raise ValueError(f"it redirects more than {_MOST_REDIRECTS} times")

    async def _sent(self, home: Any, target: Any, headers: dict[str, str], stall: float) -> Any:
        """Sends one request. Only the server of `home` gets the credentials."""
        server = f"{target.raw_host}:{target.port}"
        options = {"proxy": self._proxy or self._proxy_for(target.scheme, server)} | self._options
        if target is not home:
            options.pop("params", None)
            if (target.scheme, target.raw_host, target.port) != (home.scheme, home.raw_host, home.port):
                options["auth"] = None
                headers = {name: value for name, value in headers.items() if name.lower() not in _SECRET_HEADERS}
            elif home.raw_user and not target.raw_user:
                target = target.with_user(home.user).with_password(home.password)
        if len(self._quotas) > _MOST_SERVERS:
            self._quotas.clear()
        with (quota := self._quotas[server]):
            response = await self._session.get(target, **options | {"headers": headers, "timeout": _timeouts(stall)})
            if is_transient(response.status):
                response.release()
                wait = quotas.wait_asked(response.status, response.headers)
                raise TransientError(f"HTTP {response.status} {response.reason}", wait)
            quota.note(response.headers)
        return response


def _proxy_for(scheme: str, server: str) -> str | None:
    """The environment's proxy. aiohttp's `trust_env` would look it up for each request, and send .netrc's logins."""
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(server):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@functools.lru_cache(8)
def _timeouts(stall: float) -> Any:
    return aiohttp.ClientTimeout(total=replies.MAX_IDLE_TIMEOUTS * stall, connect=stall, sock_read=stall)


@contextlib.contextmanager
def _translating(url: str) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, FeedlineError):
        raise
    except aiohttp.ClientSSLError as error:
        raise DataError(
            f"{shown(url)} has no connection that can be trusted ({urls.scrubbed(described(error), url)}). If its "
            "certificate is your own, name that in SSL_CERT_FILE."
        ) from None
    except aiohttp.ClientHttpProxyError as error:
        why = f"HTTP {error.status} from the proxy"
        remedy = "Check HTTPS_PROXY and NO_PROXY."
        raise (TransientError(why) if is_transient(error.status) else denied(url, why, remedy)) from None
    except aiohttp.ClientPayloadError:
        raise TransientError(replies.CUT_SHORT) from None
    except ValueError as error:
        raise DataError(f"{shown(url)} is no URL ({urls.scrubbed(described(error), url)}). Correct it.") from None
    except (aiohttp.ClientError, OSError) as error:
        raise TransientError(described(error)) from None
