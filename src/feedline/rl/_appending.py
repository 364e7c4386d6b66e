"""The file behind an `EventLog`. It allows one writer, appends only whole records, and never discards data."""

import contextlib
import fcntl
import gzip
import itertools
import os
import shutil
import stat
from typing import Any

from feedline.core.errors import DataError, shown, warn
from feedline.formats.events import framing
from feedline.storage.opening import opened


class Appender:
    def __init__(self, path: str) -> None:
        self.path, self._pid = path, os.getpid()
        self.first: Any = None
        """The log's first episode, if it had one when it was opened."""
        try:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            self._file = open(path, "a+b", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._cannot("open", error) from None
        try:
            self._lock_and_recover()
        except BaseException as error:
            self._file.close()
            if isinstance(error, BlockingIOError):
                raise DataError(f"{shown(path)} already has a writer. Close that, or give each its own log.") from None
            raise self._cannot("mend", error) if isinstance(error, OSError) else error from None

    def _lock_and_recover(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(self._file.fileno())
        self._is_gzip = self.path.lower().endswith(".gz")
        if not (stat.S_ISREG(status.st_mode) and status.st_size):
            return
        with opened(self.path) as file:
            scan = framing.Scan(file, self.path)
            for record in scan:
                self.first = self.first or record.episode
            if scan.episodes:
                self._is_gzip = scan.is_gzip
            if scan.is_torn:
                self._set_tail_aside(file, scan)

    def _set_tail_aside(self, file: Any, scan: framing.Scan) -> None:
        """Moves a torn tail to its own file, since readers stop at it. Its bytes are saved before the log is cut."""
        names = (f"{self.path}.torn{f'-{number}' * bool(number)}" for number in itertools.count())
        aside = next(name for name in names if not os.path.lexists(name))
        file.seek(scan.whole_bytes)
        with open(aside, "xb") as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            os.fsync(copy.fileno())
        self._file.truncate(scan.whole_bytes)
        if scan.is_gzip:  # Other writers put many episodes into one member, so re-append the tail's complete ones.
            with open(aside, "rb") as tail:
                try:
                    for record in framing.Scan(tail, aside):
                        self.append(record.data)
                except framing.NoLog:
                    pass
                except BaseException:  # For example a full disk. Restore the tail, whose space is free again.
                    self._file.truncate(scan.whole_bytes)
                    tail.seek(0)
                    with open(self.path, "ab") as log:
                        shutil.copyfileobj(tail, log)
                    os.unlink(aside)
                    raise
        warn(
            f"{shown(self.path)} had a torn tail after {scan.episodes:,} whole episodes, as when its writer is cut "
            f"off. The tail has been moved to {shown(aside)}."
        )

    def append(self, record: bytes) -> None:
        """Appends a whole record or, if that fails, leaves the file as it was."""
        if os.getpid() != self._pid:
            raise DataError(f"{shown(self.path)} was opened before the process forked. Give each its own log.")
        data = len(record).to_bytes(4, "little", signed=True) + record
        # Each record is its own gzip member, so that those before a torn one stay intact.
        rest, end = (
            memoryview(gzip.compress(data, 1, mtime=0) if self._is_gzip else data),
            self._file.seek(0, os.SEEK_END),
        )
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except BaseException as error:
            with contextlib.suppress(OSError):
                self._file.truncate(end)
            raise self._cannot("write to", error) if isinstance(error, OSError) else error from None

    @property
    def is_ours(self) -> bool:
        return os.getpid() == self._pid and not self._file.closed

    def close(self) -> None:
        if self.is_ours:
            with contextlib.suppress(OSError):
                os.fsync(self._file.fileno())
                fcntl.flock(self._file, fcntl.LOCK_UN)  # A forked child would otherwise keep the lock.
        self._file.close()

    def _cannot(self, verb: str, error: OSError) -> DataError:
        return DataError(
            f"Cannot {verb} {shown(self.path)}: {error.strerror}. The episodes in it are unharmed. Check the path, "
            "its permissions and the room on its disk."
        )
