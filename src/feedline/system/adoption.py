"""Making a process that one of our children forks into our own child, so that we can wait for it like any other.

The child forks twice, and the process in between exits. Linux then gives the orphan to the nearest ancestor that is a
child subreaper.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

from feedline.system import children

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 15, 36, 37


def _prctl(option: int, argument: object) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, argument, 0, 0, 0):
        raise OSError(ctypes.get_errno(), f"prctl failed: {os.strerror(ctypes.get_errno())}")


def set_name(name: str) -> None:
    """Sets the name that `ps` shows for this process. Linux keeps 15 bytes of it."""
    with contextlib.suppress(OSError):
        _prctl(_PR_SET_NAME, os.fsencode(name))


@contextlib.contextmanager
def adopting() -> Iterator[None]:
    """Makes this process a child subreaper. Keep that short, since it adopts every orphan among its descendants."""
    before = ctypes.c_int()
    _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(before))
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    try:
        yield
    finally:
        _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(before.value))


def is_possible() -> bool:
    if sys.platform == "linux" and os.path.isdir("/proc/self/task"):
        with contextlib.suppress(AttributeError, OSError), adopting():
            return True
    return False


def fork_sibling() -> bool:
    """Forks a process for our parent, which must be `adopting`. Returns True in the new process, and False here."""
    if between := os.fork():
        with contextlib.suppress(ChildProcessError):  # SIGCHLD may be ignored.
            os.waitpid(between, 0)
        return False
    between = os.getpid()
    try:
        children.die_with_parent_thread()
        os.fork()
    finally:
        if os.getpid() == between:
            os._exit(0)
    while os.getppid() == between:  # Until then, a parent-death signal would come from the process in between.
        time.sleep(0.001)
    children.die_with_parent_thread()
    if children.is_orphaned():
        os._exit(1)
    return True


class Adopted:
    """A `children.Process` for an adopted or forked child. `pid` is 0 until that child has reported it."""

    def __init__(self) -> None:
        self.pid = 0
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.pid and self.returncode is None:
            try:
                ended, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # SIGCHLD is ignored, so the status is lost.
                ended, status = self.pid, 0
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (returncode := self.poll()) is None:
            if not self.pid or time.monotonic() >= deadline:
                raise subprocess.TimeoutExpired("an adopted child", timeout)
            time.sleep(0.002)
        return returncode

    def kill(self) -> None:
        if self.pid and self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
