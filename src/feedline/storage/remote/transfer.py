"""The meaning of an HTTP response to a GET, whichever library has sent it."""

from collections.abc import Mapping
from typing import Any

from feedline.core.errors import BadSample
from feedline.core.files import MAX_FILE_BYTES, TOO_LARGE
from feedline.storage.remote import replies
from feedline.storage.remote.replies import PAST_THE_END, Reply, Span, TransientError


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
