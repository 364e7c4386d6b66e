"""Reading a sample's local file, and telling a bad sample from a transient I/O error."""

import errno
import os
import time
import zlib

from feedline.core.errors import BadSample, DataError, has_changed, shown
from feedline.core.files import ABSENT, MAX_FILE_BYTES, TOO_LARGE, Home, Locator, could_be_copies, edition

_RETRY_SECONDS = (0.05, 0.3, 1.5)
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_PERMANENT_ERRORS = {
    errno.ENOENT: "does not exist",
    errno.ENOTDIR: "does not exist",
    errno.ENAMETOOLONG: "does not exist: the name is too long",
    errno.ELOOP: "is a symbolic link that leads to itself",
    errno.EISDIR: "is a folder, not an image",
}
_checked_at = 0


def accept_copies(checked_at: int) -> None:
    """Makes an archive of the indexed size count as the indexed one, unless it has changed since `checked_at`."""
    global _checked_at
    _checked_at = checked_at


def _is_unchanged(archive: Home, status: os.stat_result) -> bool:
    found = edition(status)
    return found == archive.edition or (status.st_ctime_ns < _checked_at and could_be_copies(archive.edition, found))


def stamp_of(path: bytes) -> int | None:
    """A number that changes when the file is written or replaced, or None if there is no reliable one."""
    try:
        return _stamp(os.stat(path))
    except OSError:
        return None


def _stamp(status: os.stat_result) -> int | None:
    """The file's stamp, or None if it changed so recently that another change could get the same timestamps."""
    tick = _COARSE_TICK_NS if status.st_ctime_ns % 10**9 == 0 else _FINE_TICK_NS
    if abs(time.time_ns() - status.st_ctime_ns) < tick:
        return None
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def read(file: Locator) -> tuple[bytes, int | None]:
    """Returns the file's content and its stamp.

    Raises `BadSample` if there is no such file, and `DataError` once other failures have outlasted the retries. Those
    are never skipped: a run whose samples depended on transient I/O errors could not be reproduced.
    """
    if not file.name:
        raise BadSample("has an empty cell where the path of an image should be")
    failures = 0
    while True:
        try:
            return _read_member(file, file.archive) if file.archive else _read_once(file.name)
        except OSError as error:
            failures += 1
            if file.archive and file.archive.is_in_memory and error.errno in (errno.ENOENT, errno.EACCES):
                raise _out_of_reach(file) from None
            if error.errno == errno.ENOENT and file.archive and file.archive.path != file.archive.origin:
                # The unpacked copy has been replaced, which is no fault of this one sample.
                raise has_changed(file.archive.origin) from None
            wait_to_retry(file.name, error, failures)


def start_of(file: Locator, length: int) -> tuple[bytes, int | None, bool]:
    """Like `read`, for at least the first `length` bytes. It also returns whether those are all."""
    if file.archive or not file.name:
        is_whole = not (file.archive and file.archive.edition and length < file.length)  # A checksum needs all.
        return *read(file if is_whole else file._replace(length=length)), is_whole
    failures = 0
    while True:
        try:
            fd = os.open(file.name, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                status = os.fstat(fd)
                return os.read(fd, min(length, status.st_size)), _stamp(status), status.st_size <= length
            finally:
                os.close(fd)
        except OSError as error:
            wait_to_retry(file.name, error, failures := failures + 1)


def part_of(path: bytes, offset: int, length: int) -> bytes:
    """Returns fewer bytes only at the file's end. It raises as `read` does."""
    failures = 0
    while True:
        try:
            with open(path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), length, offset)
        except OSError as error:
            wait_to_retry(path, error, failures := failures + 1)


def wait_to_retry(name: bytes, error: OSError, failures: int) -> None:
    """Pauses after this many failures in a row, or raises as `read` does if another try is of no use."""
    if error.errno in _PERMANENT_ERRORS:
        raise BadSample(_PERMANENT_ERRORS[error.errno]) from None
    if failures > len(_RETRY_SECONDS):
        remedy = "Raise ulimit -n" if error.errno == errno.EMFILE else "Check its permissions and its disk"
        raise DataError(f"{shown(name)} could not be read in {failures} tries: {error.strerror}. {remedy}.") from error
    time.sleep(_RETRY_SECONDS[failures - 1])


def _out_of_reach(file: Locator) -> DataError:
    return DataError(
        f"{shown(file.name)} cannot be read: the process that held it has ended or dropped it, or is out of reach. "
        "Save the images with numpy.save or save_to_disk, and load that."
    )


def _read_once(path: bytes) -> tuple[bytes, int | None]:
    fd = os.open(path, os.O_RDONLY | os.O_NOCTTY)
    try:
        status = os.fstat(fd)
        size, stamp = status.st_size, _stamp(status)
        if size <= MAX_FILE_BYTES:
            data = os.read(fd, size + 1)
            if len(data) == size:  # Nearly always: one call has read it all and shown that no more follows.
                return data, stamp
            grown = bytearray(data)
            while len(grown) <= MAX_FILE_BYTES:
                if not (more := os.read(fd, 1 << 20)):
                    return bytes(grown), None
                grown += more
        raise BadSample(TOO_LARGE)
    finally:
        os.close(fd)


def _read_member(file: Locator, archive: Home) -> tuple[bytes, int | None]:
    if file.length == ABSENT:
        raise BadSample("does not exist")
    if file.length > MAX_FILE_BYTES:
        raise BadSample(TOO_LARGE)
    fd = os.open(archive.path, os.O_RDONLY | os.O_NOCTTY)
    try:
        data, status = os.pread(fd, file.length, file.offset), os.fstat(fd)
    finally:
        os.close(fd)
    is_same = _is_unchanged(archive, status) if archive.edition else zlib.crc32(data) == file.checksum
    if not is_same:  # The offset may now be another sample's.
        raise _out_of_reach(file) if archive.is_in_memory else has_changed(archive.origin)
    if len(data) < file.length:
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    return archive.header + data, _stamp(status) if archive.edition else 0
