"""Reading what a C library prints on standard error."""

import contextlib
import os
import threading
from collections.abc import Iterator

from feedline.system import shm

_ONE_AT_A_TIME = threading.Lock()


@contextlib.contextmanager
def capturing() -> Iterator[list[str]]:
    """Diverts standard error, and fills the list with its lines on exit. The descriptor is shared, so threads queue."""
    lines: list[str] = []
    with _ONE_AT_A_TIME, contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, file := shm.nameless_file("printed"))
        cleanup.callback(os.close, usual := os.dup(2))
        cleanup.callback(os.dup2, usual, 2)
        os.dup2(file, 2)
        yield lines
        lines += filter(None, os.pread(file, 1 << 16, 0).decode(errors="replace").splitlines())
