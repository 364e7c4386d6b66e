"""One GET with aiohttp, and the meaning of its reply."""

import contextlib
import functools
import importlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from feedline.core.errors import BadSample
from feedline.core.files import MAX_FILE_BYTES, TOO_LARGE
from feedline.storage.remote import replies
from feedline.storage.remote.replies import Reply, Span, TransientError, described, may_pass

aiohttp: Any = importlib.import_module("aiohttp")
_yarl: Any = importlib.import_module("yarl")
PAST_THE_END = 416


class Untrusted(Exception):
    """The server's certificate was not accepted."""


@functools.lru_cache(8)
def _limits(stall: float) -> Any:
    return aiohttp.ClientTimeout(total=replies.STALLS_IN_ALL * stall, connect=stall, sock_read=stall)


@contextlib.asynccontextmanager
async def getting(session: Any, url: str, stall: float, options: Mapping[str, Any]) -> AsyncIterator[Any]:
    """The response, unless it is a `TransientError`. The URL is sent just as it is, since a signature may cover it."""
    try:
        async with session.get(_yarl.URL(url, encoded=True), **{**options, "timeout": _limits(stall)}) as response:
            if may_pass(response.status):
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
    """`headers` are in lower case or in any, and `body` has a `read` that takes a number of bytes."""
    version = replies.version_of(headers)
    if status == PAST_THE_END:
        return Reply(b"", 0, version)
    length = -1 if "content-encoding" in headers else int(headers.get("content-length", -1))
    if span is None:
        data = b"" if length > MAX_FILE_BYTES else await _taken(body, length, MAX_FILE_BYTES + 1)
        if max(length, len(data)) > MAX_FILE_BYTES:
            raise BadSample(TOO_LARGE)
        return Reply(data, len(data), version)
    start, wanted = span
    if status != 206:  # The server has ignored the range.
        data = await _taken(body, length, start + wanted)
        return Reply(data[start:], len(data) if len(data) < start + wanted else length, version, has_ranges=False)
    size = replies.size_behind(headers, span)
    return Reply(await _taken(body, size - start, wanted), size, version)


async def _taken(body: Any, promised: int, most: int) -> bytes:
    chunks, count = [], 0
    while count < most and (chunk := await body.read(min(most - count, 1 << 20))):
        chunks.append(chunk)
        count += len(chunk)
    if count < min(promised, most):
        raise TransientError(replies.CUT_SHORT)
    return b"".join(chunks)
