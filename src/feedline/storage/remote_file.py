"""A remote object as a seekable file, which prefetches the parts that follow each read."""

import concurrent.futures
import io
import os
from collections.abc import Callable
from typing import Any

from feedline.core.errors import BadSample, DataError, shown
from feedline.storage.remote.access import Access
from feedline.storage.remote.replies import Reply

_PART_BYTES, _PARTS_AHEAD = 1 << 20, 8


class RemoteFile(io.RawIOBase):
    def __init__(self, access: Access, url: str, head: Reply, on_progress: Callable[[], None]) -> None:
        self._access, self._url, self._head, self._on_progress = access, url, head, on_progress
        self._parts: dict[int, concurrent.futures.Future[Reply]] = {}
        self._at = 0
        self._is_one_part = not head.has_ranges or head.size < 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._head.size if self._head.size >= 0 else len(self._part(0))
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
            part, start = self._head.data, self._at
        else:
            number, start = (0, self._at) if self._is_one_part else divmod(self._at, _PART_BYTES)
            part = self._part(number)
        data = memoryview(part)[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _part(self, number: int) -> bytes:
        if next(iter(self._parts), None) != number:
            self._move_to(number)
        try:
            reply = self._parts[number].result()
        except BadSample as error:
            raise DataError(f"{shown(self._url)} {error}. Copy it to a disk, or to a server that has ranges.") from None
        if reply.version != self._head.version or self._head.size not in (reply.size, -1):
            raise DataError(f"{shown(self._url)} changed while it was being read. Load it again once it is written.")
        return reply.data

    def _move_to(self, first: int) -> None:
        self._on_progress()
        count = 1 if self._is_one_part else -(-self._head.size // _PART_BYTES)
        old, wanted = self._parts, range(first, min(count, first + _PARTS_AHEAD))
        self._parts = {number: old.pop(number) if number in old else self._fetching(number) for number in wanted}
        for future in old.values():
            future.cancel()

    def _fetching(self, number: int) -> concurrent.futures.Future[Reply]:
        span = None if self._is_one_part else (number * _PART_BYTES, _PART_BYTES)
        return self._access.start(self._access.read(self._url, span))

    def close(self) -> None:
        while self._parts:
            self._parts.popitem()[1].cancel()
        super().close()
