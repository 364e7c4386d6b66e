"""Opening a source's own file, with an error that names it."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from feedline.core.errors import DataError, shown


@contextlib.contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError(0, "it is no regular file")
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise DataError(f"Cannot read {shown(path)}: {error.strerror}. Check the path and its permissions.") from None
