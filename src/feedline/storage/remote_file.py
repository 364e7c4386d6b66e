"""A remote object as a seekable file. It prefetches for a reader that goes through it, and not for one that jumps."""

import collections
import concurrent.futures
import io
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.core.errors import BadSample, DataError, shown
from feedline.storage import waiting
from feedline.storage.remote.access import Access
from feedline.storage.remote.replies import Reply

_SMALL_PART, _LARGE_PART, _BYTES_AHEAD = 64 << 10, 1 << 20, 8 << 20


class _Part(NamedTuple):
    start: int
    end: int
    reply: concurrent.futures.Future[Reply]


class RemoteFile(io.RawIOBase):
    def __init__(self, access: Access, url: str, head: Reply, on_progress: Callable[[], None]) -> None:
        self._access, self._url, self._head, self._on_progress = access, url, head, on_progress
        self._parts: collections.deque[_Part] = collections.deque()
        """Adjacent parts, from the one that was read last."""
        self._whole: bytes | None = None
        self._at = 0
        self._prefetch_from = 0
        """A reader that gets this far without a jump is taken to be going through the object."""
        self._is_one_part = not head.has_ranges or head.size < 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._head.size if self._head.size >= 0 else len(self._everything())
        elif whence == os.SEEK_CUR:
            offset += self._at
        if offset < 0:
            raise OSError("it is too short")
        self._at = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        if 0 <= self._head.size <= self._at:
            return 0
        if self._at < len(self._head.data):
            part, start = self._head.data, 0
        elif self._is_one_part:
            part, start = self._everything(), 0
        else:
            self._request(len(buffer))
            part, start = self._data_of(self._parts[0].reply), self._parts[0].start
        data = memoryview(part)[self._at - start :][: len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _everything(self) -> bytes:
        if self._whole is None:
            self._whole = self._data_of(self._access.start(self._access.read(self._url)))
        return self._whole

    def _data_of(self, future: concurrent.futures.Future[Reply]) -> bytes:
        try:
            reply = waiting.result_of(future, waiting.limit()[0], self._on_progress)
        except BadSample as error:
            raise DataError(f"{shown(self._url)} {error}. Copy it to a disk, or to a server that has ranges.") from None
        if reply.version != self._head.version or self._head.size not in (reply.size, -1):
            raise DataError(f"{shown(self._url)} changed while it was being read. Load it again once it is written.")
        return reply.data

    def _request(self, wanted: int) -> None:
        """Makes the first part the one at the position, and requests those that will be needed next."""
        at, size, parts = self._at, self._head.size, self._parts
        start, end = (parts[0].start, parts[-1].end) if parts else (0, len(self._head.data))
        if not start <= at <= end:
            is_in_footer = at >= size - _SMALL_PART
            # A scan of a tar skips each member's data, and goes on prefetching.
            is_a_skip = not self._prefetch_from and start < at and (bool(parts) or at < end + _BYTES_AHEAD)
            if is_in_footer or not is_a_skip:
                self._prefetch_from = at + _BYTES_AHEAD
            self._cancel()
            end = max(0, size - _SMALL_PART) if is_in_footer else at
        while parts and parts[0].end <= at:
            parts.popleft().reply.cancel()
        is_prefetching = at >= self._prefetch_from
        goal = min(size, at + (_BYTES_AHEAD if is_prefetching else min(wanted, _BYTES_AHEAD)))
        while end < goal:
            length = _LARGE_PART if is_prefetching else min(_LARGE_PART, goal - end + _SMALL_PART)
            parts.append(_Part(end, end + length, self._access.start(self._access.read(self._url, (end, length)))))
            end += length
            self._on_progress()

    def _cancel(self) -> None:
        while self._parts:
            self._parts.pop().reply.cancel()

    def close(self) -> None:
        self._cancel()
        super().close()
