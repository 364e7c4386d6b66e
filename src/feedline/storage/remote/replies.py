"""The replies and errors that all storage protocols share."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from feedline.core import urls
from feedline.core.errors import BadSample, DataError, shown

Span = tuple[int, int] | None
"""An offset and a length above 0, or None for a whole object."""
CUT_SHORT = "the reply was cut short"
MAX_IDLE_TIMEOUTS = 300
"""A reply's total time limit, in idle timeouts. A server that sends a byte now and then would never time out."""
PAST_THE_END = 416
THROTTLED = (429, 503)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class Reply(NamedTuple):
    data: bytes
    size: int
    """The size of the whole object, or -1 if the server does not say."""
    version: str
    """An ETag or a time; empty if the server gives neither."""
    has_ranges: bool = True

    @property
    def edition(self) -> int:
        """A positive number that is the same in every process, and changes when the object is rewritten."""
        return stamp_of(f"{self.size} {self.version}".encode(errors="replace"))


def stamp_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1 | 1


class Missing(BadSample):
    def __init__(self, text: str = "does not exist") -> None:
        super().__init__(text)


class Denied(DataError):
    """This one request is not allowed, though others may be."""


class TransientError(Exception):
    """A failure that is worth retrying: throttling, a server's error, a reset or a short body."""

    def __init__(self, why: str, wait: float | None = None) -> None:
        super().__init__(why)
        self.wait = wait
        """The seconds that the server has asked for before the next try, if it has."""


def range_of(span: tuple[int, int]) -> str:
    return f"bytes={span[0]}-{span[0] + span[1] - 1}"


def total_size(headers: Mapping[str, str], span: tuple[int, int]) -> int:
    """The whole object's size, from the response to a range request for `span`."""
    given = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
    if not given or int(given[1]) != span[0]:
        raise TransientError("the server sent another range than was asked for")
    return int(given[2])


def version_of(headers: Mapping[str, str]) -> str:
    return headers.get("etag") or headers.get("last-modified", "")


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def denied(url: str, why: str, remedy: str) -> Denied:
    return Denied(f"Access to {shown(url)} is denied ({urls.scrubbed(why, url)}). {remedy}")


def described(error: BaseException) -> str:
    return str(error).strip().rstrip(".")[:300] or type(error).__name__
