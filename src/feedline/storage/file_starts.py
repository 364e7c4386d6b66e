"""Reading just the start of many files at once: on a disk in threads, and at URLs with ranged requests."""

import concurrent.futures
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from feedline.core.errors import BadSample, has_changed
from feedline.core.files import MAX_FILE_BYTES, Locator
from feedline.storage import reading, waiting

T = TypeVar("T")
Facts = tuple[int, int, int]
Parse = Callable[[bytes, bool], Facts]
"""Gets a file's start, and whether that is all of it. Raises `BadSample` if it needs more, or if the file is bad."""
Tick = Callable[[], None]
NO_FACTS, NO_STAMP = (0, 0, 0), 0
_LENGTHS = 1 << 13, 1 << 17, 1 << 21, MAX_FILE_BYTES
_THREADS, _REQUESTS = 8, 64


class Reader:
    """Calls `tick` after each file, from any thread. `close` it after use."""

    def __init__(self, tick: Tick) -> None:
        self._tick, self._threads = tick, concurrent.futures.ThreadPoolExecutor(_THREADS, "headers")
        self._access: Any = None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._access:
            self._access.close()

    def facts(self, files: Sequence[Locator], parse: Parse) -> list[tuple[int, ...]]:
        """Returns each file's stamp, followed by its facts. A missing or bad file has `NO_FACTS`."""
        return self._each(files, lambda file: _local(file, parse), lambda file: self._remote(file, parse))

    def stamps(self, files: Sequence[Locator]) -> list[int]:
        """Returns the stamps of whole files, as `facts` would."""
        return self._each(files, lambda file: reading.stamp_of(file.name) or NO_STAMP, self._remote_stamp)

    def _each(
        self,
        files: Sequence[Locator],
        local: Callable[[Locator], T],
        remote: Callable[[Locator], Coroutine[Any, Any, T]],
    ) -> list[T]:
        results: list[Any] = [None] * len(files)
        at_urls = [at for at, file in enumerate(files) if b"://" in file.path and file.is_remote]
        on_disks = sorted(set(range(len(files))).difference(at_urls))

        def work(part: list[int]) -> None:
            for at in part:
                results[at] = local(files[at])
                self._tick()

        length = -(-len(on_disks) // _THREADS) or 1
        list(self._threads.map(work, [on_disks[start : start + length] for start in range(0, len(on_disks), length)]))
        if at_urls:
            from feedline.storage.remote.access import Access
            from feedline.storage.remote.store import gather_or_cancel

            async def request() -> None:
                for at in todo:
                    results[at] = await remote(files[at])
                    self._tick()

            todo, self._access = iter(at_urls), self._access or Access()
            requests = self._access.start(gather_or_cancel(request() for _ in range(_REQUESTS)))
            waiting.result_of(requests, waiting.limit()[0], self._tick)
        return results

    async def _remote_stamp(self, file: Locator) -> int:
        try:
            reply = await self._access.about(os.fsdecode(file.name))
        except BadSample:
            return NO_STAMP
        return int(reply.edition) if reply.version else NO_STAMP

    async def _remote(self, file: Locator, parse: Parse) -> tuple[int, ...]:
        archive, stamp = file.archive, NO_STAMP
        for length in _LENGTHS if not archive or file.length > 0 else ():
            length = min(length, file.length) if archive else length
            try:
                reply = await self._access.read(os.fsdecode(file.path), (file.offset, length))
            except BadSample:
                break
            if archive and reply.edition != archive.edition:
                raise has_changed(archive.origin)
            stamp = reply.edition if reply.version else NO_STAMP
            is_whole = length == file.length or len(reply.data) < length
            if facts := _parsed(parse, archive.header + reply.data if archive else reply.data, is_whole):
                return stamp, *facts
        return stamp, *NO_FACTS


def _parsed(parse: Parse, data: bytes, is_whole: bool) -> Facts | None:
    """Returns None if more of the file is needed."""
    try:
        return parse(data, is_whole)
    except BadSample:
        return NO_FACTS if is_whole else None


def _local(file: Locator, parse: Parse) -> tuple[int, ...]:
    stamp = None
    for length in _LENGTHS:
        try:
            data, stamp, is_whole = reading.start_of(file, length)
            if stamp is None and not file.archive:  # It was written within this tick of the clock, as by unpacking.
                time.sleep(0.025)
                data, stamp, is_whole = reading.start_of(file, length)
        except BadSample:
            break
        if facts := _parsed(parse, data, is_whole):
            return stamp or NO_STAMP, *facts
    return stamp or NO_STAMP, *NO_FACTS
