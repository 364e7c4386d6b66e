"""Locks that are never waited for without limit, since their holder may be a stopped process."""

import contextlib
import errno
import fcntl
import hashlib
import os
import socket
import time
from collections.abc import Callable, Iterator


def acquire(attempt: Callable[[], object], seconds: float) -> None:
    """Repeats a non-blocking attempt to lock. Raises `TimeoutError` if the lock is still taken after `seconds`."""
    pause, waited = 0.00005, 0.0
    while waited < seconds:
        with contextlib.suppress(BlockingIOError, PermissionError):
            attempt()
            return
        time.sleep(pause)
        pause, waited = min(2 * pause, 0.005), waited + pause
    raise TimeoutError("another process has held a lock for too long, and may be stopped")


@contextlib.contextmanager
def byte_locked(fd: int, offset: int, seconds: float) -> Iterator[None]:
    """Locks one byte of a file against other processes, but not against this one's threads."""
    acquire(lambda: fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset), seconds)
    try:
        yield
    finally:
        fcntl.lockf(fd, fcntl.LOCK_UN, 1, offset)


@contextlib.contextmanager
def host_wide(name: object) -> Iterator[bool]:
    """Tries to take a name against all of this user's threads and processes, and gives whether that succeeded.

    The lock is an abstract Unix socket, so it ends with its holder. Where there are none, it always succeeds.
    """
    with contextlib.ExitStack() as stack:
        try:
            holder = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            holder.bind("\0feedline-lock-" + hashlib.sha256(ascii((os.getuid(), name)).encode()).hexdigest())
            is_ours = True
        except OSError as error:
            is_ours = error.errno != errno.EADDRINUSE
        yield is_ours
