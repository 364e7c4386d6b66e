"""Reading an object with obstore, and making sense of its errors."""

import asyncio
import datetime
import os
import re
from typing import Any

import obstore

from feedline.core.errors import BadSample
from feedline.core.files import MAX_FILE_BYTES, TOO_LARGE
from feedline.storage.remote.replies import CUT_SHORT, MAX_IDLE_TIMEOUTS, Reply, Span, TransientError

_ODD_KEY = re.compile(r"(?:^|/)\.{0,2}(?:/|$)|[\x00-\x1f\x7f]")
_STATUS = re.compile(r"non-2xx status code: (\d{3})")
_process: int | None = None


def is_usable() -> bool:
    """False in a fork of a process that has used obstore. Its threads are gone there, and each request would hang."""
    global _process
    _process = _process or os.getpid()
    return _process == os.getpid()


def options(stall: float, **client: object) -> Any:
    """The keywords for a store that gives up a request after `stall` seconds of silence. It does not retry."""
    idle = datetime.timedelta(seconds=stall)
    client |= {"allow_http": True, "connect_timeout": idle, "read_timeout": idle, "timeout": MAX_IDLE_TIMEOUTS * idle}
    return {"client_options": client, "retry_config": {"max_retries": 0}}


def can_name(key: str) -> bool:
    """obstore refuses a key with an empty part or a control character, and silently drops a slash at either end."""
    return not _ODD_KEY.search(key)


async def read(store: Any, key: str, span: Span, stall: float) -> Reply:
    wanted: Any = {"range": (span[0], span[0] + span[1])} if span else None
    async with asyncio.timeout(stall):  # In a fork that `is_usable` cannot know of, obstore's own timers are dead.
        result = await obstore.get_async(store, key, options=wanted)
    about, (start, end) = result.meta, result.range
    if not span and about["size"] > MAX_FILE_BYTES:
        raise BadSample(TOO_LARGE)
    data = bytes(await result.bytes_async())
    if len(data) < end - start:
        raise TransientError(CUT_SHORT)
    return Reply(data, about["size"], about["e_tag"] or "")


def status_of(error: BaseException) -> int:
    """The HTTP status, which obstore gives only in its message, or 0 if there was no answer."""
    return int(found[1]) if (found := _STATUS.search(str(error))) else 0


def summary(error: BaseException) -> str:
    """obstore's message, without the dump that follows it."""
    return str(error).partition("\n\nDebug source")[0].strip().rstrip(".:")[:400]
