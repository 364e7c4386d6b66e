"""One GET with aiohttp, and the meaning of its reply."""

import contextlib
import functools
import importlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from feedline.core.errors import BadSample
from feedline.core.files import MAX_FILE_BYTES, TOO_LARGE
from feedline.storage.remote import replies
from feedline.storage.remote.replies import Reply, Span, TransientError, described, is_transient

aiohttp: Any = importlib.import_module("aiohttp")
_yarl: Any = importlib.import_module("yarl")
PAST_THE_END = 416


class Untrusted(Exception):
    """The server's certificate was not accepted."""


@functools.lru_cache(8)
def _timeouts(stall: float) -> Any:
    return aiohttp.ClientTimeout(total=replies.MAX_IDLE_TIMEOUTS * stall, connect=stall, sock_read=stall)


@contextlib.asynccontextmanager
async def getting(session: Any, url: str, stall: float, options: Mapping[str, Any]) -> AsyncIterator[Any]:
    """Yields a GET's response, or raises `TransientError`. The URL is sent verbatim, since a signature may cover it."""
    try:
        async with session.get(_yarl.URL(url, encoded=True), **{**options, "timeout": _timeouts(stall)}) as response:
            if is_transient(response.status):
                raise TransientError(f"HTTP {response.status} {response.reason}")
            yield response
    except TimeoutError:
        raise
    except aiohttp.ClientSSLError as error:
        raise Untrusted(described(error)) from None
    except aiohttp.ClientPayloadError:
        raise TransientError(replies.CUT_SHORT) from None
    except (aiohttp.ClientError, OSError) as error:
        raise TransientError(described(error)) from None


async def reply_of(status: int, headers: Mapping[str, str], body: Any, span: Span) -> Reply:
    """Reads a response. `headers` must be in lower case or case-insensitive. `body` needs an async `read(count)`."""
    version = replies.version_of(headers)
    if status == PAST_THE_END:
        return Reply(b"", 0, version)
    length = -1 if "content-encoding" in headers else int(headers.get("content-length", -1))
    if span is None:
        data = b"" if length > MAX_FILE_BYTES else await _read_body(body, length, MAX_FILE_BYTES + 1)
        if max(length, len(data)) > MAX_FILE_BYTES:
            raise BadSample(TOO_LARGE)
        return Reply(data, len(data), version)
    start, wanted = span
    if status != 206:  # The server has ignored the range.
        data = await _read_body(body, length, start + wanted)
        return Reply(data[start:], len(data) if len(data) < start + wanted else length, version, has_ranges=False)
    size = replies.total_size(headers, span)
    return Reply(await _read_body(body, size - start, wanted), size, version)


async def _read_body(body: Any, promised: int, most: int) -> bytes:
    chunks, count = [], 0
    while count < most and (chunk := await body.read(min(most - count, 1 << 20))):
        chunks.append(chunk)
        count += len(chunk)
    if count < min(promised, most):
        raise TransientError(replies.CUT_SHORT)
    return b"".join(chunks)
