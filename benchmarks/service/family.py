"""The processes that a benchmark has started, and what they hold."""

import contextlib
import ctypes
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36


@contextlib.contextmanager
def adopted() -> Iterator[None]:
    """Has orphans become children of this process, so that a leaked one is seen, and kills all on the way out."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "Cannot adopt orphaned processes")
    try:
        yield
    finally:
        kill_descendants()


def descendants(pid: int | None = None) -> list[psutil.Process]:
    """The live processes under one, or under this one."""
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            # A process shows as a zombie once its first thread has ended, while the others still hold its memory.
            if child.status() != psutil.STATUS_ZOMBIE or child.num_threads() > 1:
                found.append(child)
    return found


def kill_descendants() -> None:
    def none_left() -> bool:
        for process in (left := descendants()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return not left

    seconds_until(none_left, 10)


def seconds_until(condition: Callable[[], bool], patience: float) -> float:
    """Infinite if the condition is still false after `patience` seconds."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > patience:
            return math.inf
        time.sleep(0.01)
    return time.monotonic() - start


def pss_megabytes(processes: Iterable[psutil.Process]) -> float:
    """Memory with each shared page divided among its users, so that the sum counts it once."""
    return _total(processes, lambda process: process.memory_full_info().pss) / 1e6


def descriptors(processes: Iterable[psutil.Process]) -> float:
    return _total(processes, psutil.Process.num_fds)


def shared_memory(processes: Iterable[psutil.Process]) -> set[int]:
    """The inodes of the memfd files that these processes have mapped or open."""
    inodes = set()
    for process in processes:
        # A process or a descriptor may go at any moment.
        with contextlib.suppress(OSError):
            maps = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
            inodes |= {int(line.split()[4]) for line in maps if " /memfd:" in line}
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if os.readlink(link).startswith("/memfd:"):
                        inodes.add(link.stat().st_ino)
    return inodes


def _total(processes: Iterable[psutil.Process], amount: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in processes:
        # An ending process refuses access to its entries in /proc.
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            total += amount(process)
    return total
