"""A video's file, read by position, with the retries and errors of `storage/reading.py`."""

import os
import stat
from typing import Self

from feedline.core.errors import BadSample, has_changed
from feedline.core.files import edition
from feedline.storage import reading


class File:
    """Raises `DataError` if the file's edition is not the given one, since an index would then be of another file."""

    def __init__(self, path: bytes, known_edition: int | None = None) -> None:
        self.path, self.edition, self.size, self._fd = path, known_edition, 0, -1

    def __enter__(self) -> Self:
        self.read(0, 0)
        return self

    def __exit__(self, *_: object) -> None:
        if self._fd >= 0:
            fd, self._fd = self._fd, -1
            os.close(fd)

    def read(self, offset: int, length: int) -> bytes:
        """Returns fewer bytes only at the end of the file."""
        failures = 0
        while True:
            try:
                if self._fd < 0:
                    self._open()
                length = min(length, self.size - offset)
                return os.pread(self._fd, length, offset) if length > 0 and offset >= 0 else b""
            except OSError as error:
                failures += 1
                self.__exit__()
                reading.wait_to_retry(self.path, error, failures)

    def _open(self) -> None:
        fd = os.open(self.path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise BadSample(f"is {'a folder' if stat.S_ISDIR(status.st_mode) else 'a pipe or device'}, not a video")
            if self.edition not in (None, edition(status)):
                raise has_changed(self.path)
        except BaseException:
            os.close(fd)
            raise
        self._fd, self.edition, self.size = fd, edition(status), status.st_size
