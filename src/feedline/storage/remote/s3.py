"""One S3 bucket, through the botocore client that s3fs configures, and through obstore for ordinary reads.

obstore alone would not do. It knows no profiles, follows no redirect to a bucket's region, fails a whole listing for
one key with a doubled slash, and cannot tell a folder's marker from an empty file.
"""

import asyncio
import contextlib
import contextvars
import importlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from feedline.core import urls
from feedline.core.errors import DataError, FeedlineError, Unavailable, shown
from feedline.storage.remote import quotas, transfer
from feedline.storage.remote.pacing import MOST_IN_FLIGHT, Pacer
from feedline.storage.remote.replies import (
    PAST_THE_END,
    Missing,
    Reply,
    Span,
    TransientError,
    denied,
    described,
    is_transient,
    range_of,
)
from feedline.storage.remote.shortcut import Shortcut
from feedline.storage.remote.store import LISTING_SLOWNESS, Store, TooMany, is_utf8

_boto: Any = importlib.import_module("botocore.exceptions")
_TRANSIENT_CODES = ("RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded")
_CONNECTION_ERRORS = (
    _boto.ConnectionError,
    _boto.HTTPClientError,
    _boto.IncompleteReadError,
    importlib.import_module("aiohttp").ClientError,
)
_CREDENTIALS = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public bucket, set "
    "FSSPEC_S3='{\"anon\": true}'."
)
_FOLDERS_ON_A_PAGE = 10
_last_request: contextvars.ContextVar[Any] = contextvars.ContextVar("sent", default=None)
"""The last GET that botocore has sent for this task."""


class S3Store(Store):
    def __init__(self, kind: Any, root: str, configured: dict[str, Any]) -> None:
        self._root, self._bucket, self._pacer = root, root.partition("://")[2][:-1], Pacer()
        # Retrying is the pacer's job: three layers of it would multiply.
        ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": MOST_IN_FLIGHT}
        config = configured.get("config_kwargs", {}) | ours
        self._files = kind(asynchronous=True, skip_instance_cache=True, config_kwargs=config)
        self._client: Any = None
        self._quota, self._shortcut = quotas.Quota(), Shortcut(None, None)

    async def open(self) -> None:
        with self._translating(self._root):
            await self._files.set_session()
            self._client = await self._files.get_s3(self._bucket)
            self._shortcut = await Shortcut.beside(self._files, self._client)
        self._client.meta.events.register("before-send.s3.GetObject", _remember_request)
        # Parsing each object's time would be most of a listing's work.
        self._files.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def read(self, url: str, span: Span) -> Reply:
        key, is_first_try = url[len(self._root) :], True
        if not key or not is_utf8(key):
            raise Missing

        async def attempt(stall: float) -> Reply:
            nonlocal is_first_try
            with self._quota, self._translating(url):
                is_short, is_first_try = is_first_try and self._shortcut.takes(key), False
                if is_short and (reply := await self._shortcut.read(key, span, stall)):
                    return reply
                return await self._read_with_botocore(key, span, stall)

        return await self._pacer.run(url, attempt)

    async def _read_with_botocore(self, key: str, span: Span, stall: float) -> Reply:
        try:
            got = await self._call("get_object", stall, Key=key, **{"Range": range_of(span)} if span else {})
        except _boto.ClientError as error:
            if _answer_in(error)[0] == PAST_THE_END:
                return Reply(b"", 0, "")
            raise
        with contextlib.closing(got["Body"]) as body:
            status, headers = (got["ResponseMetadata"][name] for name in ("HTTPStatusCode", "HTTPHeaders"))
            reply = await transfer.reply_of(status, headers, _BodyWithTimeout(body, stall), span)
        if "etag" in headers and (request := _last_request.get()):  # The two libraries would spell a time differently.
            self._shortcut.learn(request, key)
        return reply

    async def _call(self, method: str, stall: float, **arguments: Any) -> Any:
        """s3fs's own calls would retry for minutes, and list all pages at once."""
        meta = self._client.meta
        known = meta.service_model.operation_model(meta.method_to_api_mapping[method]).input_shape.members
        configured = self._files.s3_additional_kwargs | self._files.req_kw
        arguments |= {name: value for name, value in configured.items() if name in known and value is not None}
        async with asyncio.timeout(stall):
            return await getattr(self._client, method)(Bucket=self._bucket, **arguments)

    async def entries(self, folder: str, most: int | None = None) -> list[str]:
        names: list[str] = []
        async with contextlib.aclosing(self._pages(folder, Delimiter="/")) as pages:
            async for page, goes_on in pages:
                names += page
                if goes_on and most is not None and len(names) >= most:
                    raise TooMany
        if not names and folder != self._root:
            raise Missing
        return list(filter(None, names))  # The folder's own marker has no name.

    async def below(self, folder: str, depth: int = 0) -> list[str]:
        """Lists recursively. Pages are sequential, so large folders are listed concurrently; small ones share pages."""
        paths: list[str] = []
        async with contextlib.aclosing(self._pages(folder)) as pages:
            async for page, goes_on in pages:
                if goes_on and not paths and depth < 2 and _are_in_few_folders(page):
                    return await super().below(folder, depth)
                paths += page
        return list(filter(None, paths))

    async def _pages(self, folder: str, **arguments: str) -> AsyncGenerator[tuple[list[str], bool], None]:
        """Yields each page of a listing, with whether more pages follow."""
        prefix = folder[len(self._root) :]

        async def attempt(stall: float) -> Any:
            with self._quota, self._translating(folder):
                return await self._call("list_objects_v2", stall, Prefix=prefix, **arguments)

        while is_utf8(prefix):
            page = await self._pacer.run(folder, attempt, LISTING_SLOWNESS)
            keys = [each["Key"] for each in page.get("Contents", ())]
            keys += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
            token = page.get("NextContinuationToken")
            if page.get("IsTruncated") and token in (None, "", arguments.get("ContinuationToken")):
                raise DataError(f"The server cuts its listing of {shown(folder)} short. Give a list of URLs instead.")
            yield [key[len(prefix) :] for key in keys], bool(page.get("IsTruncated"))
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = token

    @contextlib.contextmanager
    def _translating(self, url: str) -> Iterator[None]:
        try:
            yield
        except (FeedlineError, TransientError, TimeoutError):
            raise
        except Exception as error:
            raise self._translated(error, url) from None

    def _translated(self, error: Exception, url: str) -> Exception:
        (status, code, headers), why = _answer_in(error), urls.scrubbed(described(error), url)
        if code == "NoSuchBucket":
            at = f" at {shown(self._client.meta.endpoint_url)}" if self._client else ""
            return Unavailable(f"The bucket of {shown(url)} does not exist{at}. Correct it, or set AWS_ENDPOINT_URL.")
        if status == 404:
            return Missing()
        if is_transient(status) or code in _TRANSIENT_CODES:
            wait = quotas.wait_asked(status, headers)
            self._shortcut.note_failure(status, wait)
            return TransientError(f"HTTP {status} {code}", wait)
        if status:
            remedy = "Check the credentials, and that they may get the objects and list the bucket."
            return denied(url, f"{code}: {why}", remedy)
        if isinstance(error, _boto.NoCredentialsError | _boto.PartialCredentialsError):
            return Unavailable(f"There are no credentials to read {shown(url)} with ({why}). {_CREDENTIALS}")
        if "CERTIFICATE_VERIFY_FAILED" in f"{error} {error.__context__}":
            return Unavailable(f"The certificate of the server of {shown(url)} is not trusted. Set AWS_CA_BUNDLE.")
        if isinstance(error, _boto.SSLError):
            return Unavailable(f"TLS with the server of {shown(url)} has failed ({why}). Check AWS_ENDPOINT_URL.")
        if isinstance(error, (*_CONNECTION_ERRORS, ConnectionError)) or isinstance(error.__cause__, _CONNECTION_ERRORS):
            return TransientError(why)
        return Unavailable(f"Cannot read {shown(url)}: {why}. Check the URL, and the settings of AWS and fsspec.")


class _BodyWithTimeout:
    """A body that raises `TimeoutError` when it stalls."""

    def __init__(self, body: Any, stall: float) -> None:
        self._body, self._stall = body, stall

    async def read(self, most: int) -> Any:
        async with asyncio.timeout(self._stall):
            return await self._body.read(most)


def _remember_request(request: Any, **_: object) -> None:
    _last_request.set(request)


def _answer_in(error: BaseException) -> tuple[int, str, dict[str, str]]:
    """The server's status, code and headers. The status is 0 if there was no answer."""
    if not isinstance(error, _boto.ClientError):
        return 0, "", {}
    about, code = error.response.get("ResponseMetadata", {}), error.response.get("Error", {}).get("Code", "")
    return about.get("HTTPStatusCode", 0), code, about.get("HTTPHeaders", {})


def _are_in_few_folders(paths: list[str]) -> bool:
    return 0 < len({path.partition("/")[0] for path in paths if "/" in path}) <= _FOLDERS_ON_A_PAGE
