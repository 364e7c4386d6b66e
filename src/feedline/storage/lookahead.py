"""Fetching the objects of a whole task before its threads come to them, within a limit on memory."""

import collections
import concurrent.futures
import dataclasses
import threading
import weakref
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from feedline.core.files import Locator
from feedline.storage import fetching, reading
from feedline.storage.fetching import Archives, Fetched

MOST_BYTES = 64 << 20
_LEAST_COST = 64 << 10  # So that the limit on bytes is one on their number too.
_FIRST_GUESS = MOST_BYTES // 8


class Need(NamedTuple):
    """One use of a file that is to come."""

    key: Hashable
    file: Locator
    cached: int | None = None
    """The stamp under which the cache has it, if that has yet to be checked."""


@dataclasses.dataclass(eq=False)
class _Read:
    need: Need
    archives: Archives
    uses: int = 0
    cost: int = 0
    future: concurrent.futures.Future[Fetched] | None = None


class _Allowance:
    """The bytes that one process holds or expects. Reads start in order as there is room, or when one is needed."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # The collector may end a task at any point.
        self._waiting: collections.deque[_Read] = collections.deque()
        self._held, self._guess = 0, _FIRST_GUESS
        self._has_seen_one = False

    def queue(self, reads: Iterable[_Read]) -> None:
        with self._lock:
            self._waiting += reads
            self._start_waiting()

    def _expected(self, read: _Read) -> int:
        _, file, cached = read.need
        if cached is not None and (file.archive or not self._has_seen_one):  # Most likely, only a check.
            return _LEAST_COST
        return max(_LEAST_COST, file.length if file.archive else self._guess)

    def _start_waiting(self) -> None:
        while self._waiting:
            read = self._waiting.popleft()
            if read.uses and read.future is None:
                if self._held and self._held + self._expected(read) > MOST_BYTES:
                    self._waiting.appendleft(read)
                    return
                self._started(read)

    def result(self, read: _Read) -> Fetched:
        """It is kept for one `use` at least."""
        with self._lock:
            read.uses = max(read.uses, 1) + 1  # One more while waiting, so that no other thread's use cancels it.
            future = self._started(read)
        try:
            return future.result()
        finally:
            self.use(read)

    def _started(self, read: _Read) -> concurrent.futures.Future[Fetched]:
        if (future := read.future) is None:
            read.cost = self._expected(read)
            self._held += read.cost
            _, file, cached = read.need
            future = read.future = fetching.access().start(fetching.fetch(file, cached, read.archives))
            future.add_done_callback(lambda _: self._arrived(read))
        return future

    def _arrived(self, read: _Read) -> None:
        with self._lock:
            if read.future is None or read.future.cancelled() or read.future.exception():
                return
            size = len(read.future.result().data or b"")
            if size:  # The largest of late, since an object's size is known only once it comes.
                self._guess = max(size, self._guess * 15 // 16 if self._has_seen_one else 0)
                self._has_seen_one = True
            self._recount(read, max(size, _LEAST_COST))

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
            for read in reversed(list(reads)):  # Last first, or the room that one leaves would start the next.
                self.use(read, read.uses)


_allowance = _Allowance()


class Lookahead:
    """What is not used by the time that this is dropped is given up."""

    def __init__(self, needs: Iterable[Need], archives: Archives) -> None:
        self._archives = archives
        self._reads: dict[Hashable, _Read] = {}
        self.used: set[Hashable] = set()
        for need in needs:
            if need.file.is_remote:
                self._reads.setdefault(need.key, _Read(need, archives)).uses += 1
        fetching.access()
        weakref.finalize(self, _allowance.give_up, self._reads.values()).atexit = False
        _allowance.queue(self._reads.values())

    def stamp(self, key: Hashable, file: Locator) -> int | None:
        """As `reading.stamp_of`. If the object is another than the cache has, it is then ready for `read`."""
        if not file.is_remote:
            return reading.stamp_of(file.path)
        return self._fetched(key, file).stamp

    def read(self, key: Hashable, file: Locator) -> tuple[bytes, int | None]:
        """As `reading.read`."""
        if not file.is_remote:
            return reading.read(file)
        fetched = self._fetched(key, file)
        self.pass_over(key)
        if fetched.data is None and not fetched.error:  # It has left the cache since it was checked.
            fetched = fetching.access().start(fetching.fetch(file, None, self._archives)).result()
        if fetched.error:
            raise fetched.error[0](fetched.error[1])
        assert fetched.data is not None
        return fetched.data, fetched.stamp

    def _fetched(self, key: Hashable, file: Locator) -> Fetched:
        """Also one that was not foreseen, since the cache changes meanwhile."""
        return _allowance.result(self._reads.setdefault(key, _Read(Need(key, file), self._archives)))

    def pass_over(self, key: Hashable) -> None:
        """One of its uses is over, or has been met by the cache."""
        self.used.add(key)
        if read := self._reads.get(key):
            _allowance.use(read)
