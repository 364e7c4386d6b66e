"""Prefetching a task's remote objects before its threads need them, within a limit on memory."""

import collections
import concurrent.futures
import dataclasses
import threading
import weakref
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from feedline.core.files import Locator
from feedline.storage import fetching, reading, waiting
from feedline.storage.fetching import Archives, Fetched

MOST_BYTES = 64 << 20
_MIN_COST = 64 << 10  # With this, the limit on bytes also limits the number of reads.
_FIRST_SIZE_ESTIMATE = MOST_BYTES // 8


class FileUse(NamedTuple):
    """One upcoming use of a file."""

    key: Hashable
    file: Locator
    cached: int | None = None
    """The stamp of the cache's copy, if that copy has yet to be validated."""


@dataclasses.dataclass(eq=False)
class _Read:
    file_use: FileUse
    archives: Archives
    limit: tuple[float, bool]
    uses: int = 0
    cost: int = 0
    future: concurrent.futures.Future[Fetched] | None = None


class _Budget:
    """Limits the bytes that a process holds or awaits. Reads start in order as there is room, or when one is needed."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Reentrant, since garbage collection may call `give_up` at any point.
        self._waiting: collections.deque[_Read] = collections.deque()
        self._held, self._size_estimate = 0, _FIRST_SIZE_ESTIMATE
        self._has_seen_a_size = False

    def queue(self, reads: Iterable[_Read]) -> None:
        with self._lock:
            self._waiting += reads
            self._start_waiting()

    def _expected(self, read: _Read) -> int:
        _, file, cached = read.file_use
        if cached is not None and (file.archive or not self._has_seen_a_size):  # Probably no data will be downloaded.
            return _MIN_COST
        return max(_MIN_COST, file.length if file.archive else self._size_estimate)

    def _start_waiting(self) -> None:
        while self._waiting:
            read = self._waiting.popleft()
            if read.uses and read.future is None:
                if self._held and self._held + self._expected(read) > MOST_BYTES:
                    self._waiting.appendleft(read)
                    return
                self._started(read)

    def result(self, read: _Read) -> Fetched:
        """Waits for a read, and starts it if necessary. The result is kept until at least the next `use`."""
        with self._lock:
            read.uses = max(read.uses, 1) + 1  # One more while waiting, so that no other thread's use cancels it.
            future = self._started(read)
        try:
            return waiting.result_of(future, read.limit[0])
        finally:
            self.use(read)

    def _started(self, read: _Read) -> concurrent.futures.Future[Fetched]:
        if (future := read.future) is None:
            read.cost = self._expected(read)
            self._held += read.cost
            _, file, cached = read.file_use
            future = read.future = fetching.access().start(fetching.fetch(file, cached, read.archives, read.limit))
            future.add_done_callback(lambda _: self._arrived(read))
        return future

    def _arrived(self, read: _Read) -> None:
        with self._lock:
            if read.future is None or read.future.cancelled() or read.future.exception():
                return
            size = len(read.future.result().data or b"")
            if size:  # The estimate is a decaying maximum, since an object's size is known only once it arrives.
                self._size_estimate = max(size, self._size_estimate * 15 // 16 if self._has_seen_a_size else 0)
                self._has_seen_a_size = True
            self._recount(read, max(size, _MIN_COST))

    def _recount(self, read: _Read, cost: int) -> None:
        self._held, read.cost = self._held - read.cost + cost, cost
        self._start_waiting()

    def use(self, read: _Read, times: int = 1) -> None:
        with self._lock:
            read.uses = max(0, read.uses - times)
            if not read.uses and (future := read.future):
                read.future = None
                future.cancel()
                self._recount(read, 0)

    def give_up(self, reads: Iterable[_Read]) -> None:
        with self._lock:
            for read in reversed(list(reads)):  # In reverse, or the room that one frees would start the next.
                self.use(read, read.uses)


_budget = _Budget()


class Lookahead:
    """Prefetches one task's files. Reads that are still unused when this is garbage-collected are cancelled."""

    def __init__(self, file_uses: Iterable[FileUse], archives: Archives) -> None:
        self._archives, self._limit = archives, waiting.limit()
        self._reads: dict[Hashable, _Read] = {}
        self.used: set[Hashable] = set()
        for file_use in file_uses:
            if file_use.file.is_remote:
                self._reads.setdefault(file_use.key, _Read(file_use, archives, self._limit)).uses += 1
        fetching.access()
        weakref.finalize(self, _budget.give_up, self._reads.values()).atexit = False
        _budget.queue(self._reads.values())

    def stamp(self, key: Hashable, file: Locator) -> int | None:
        """Like `reading.stamp_of`. If the object differs from the cache's copy, it is also fetched for `read`."""
        if not file.is_remote:
            return reading.stamp_of(file.path)
        return self._fetched(key, file).stamp

    def read(self, key: Hashable, file: Locator) -> tuple[bytes, int | None]:
        """Like `reading.read`, but a remote file comes from the prefetched reads."""
        if not file.is_remote:
            return reading.read(file)
        fetched = self._fetched(key, file)
        self.mark_used(key)
        if fetched.data is None and not fetched.error:  # It has left the cache since it was checked.
            future = fetching.access().start(fetching.fetch(file, None, self._archives, self._limit))
            fetched = waiting.result_of(future, self._limit[0])
        if fetched.error:
            raise fetched.error[0](fetched.error[1])
        assert fetched.data is not None
        return fetched.data, fetched.stamp

    def _fetched(self, key: Hashable, file: Locator) -> Fetched:
        """Waits for the file's read. It adds one if none was planned, since the cache can change in the meantime."""
        return _budget.result(self._reads.setdefault(key, _Read(FileUse(key, file), self._archives, self._limit)))

    def mark_used(self, key: Hashable) -> None:
        """Counts one use of the file as finished, whether the file was read or came from the cache."""
        self.used.add(key)
        if read := self._reads.get(key):
            _budget.use(read)
