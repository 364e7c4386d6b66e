"""Finding what a fork of this process would lose or wrongly share. It needs Linux's /proc."""

import contextlib
import ctypes
import fcntl
import os
import stat
import sys
from collections.abc import Iterator, Set
from pathlib import Path

# pyarrow's allocator starts this thread. It only returns free memory, and jemalloc has fork handlers for it.
_HARMLESS_THREAD = "jemalloc_bg_thd"
_STATELESS_DEVICES = ("/dev/null", "/dev/random", "/dev/urandom")


def open_descriptors() -> set[int]:
    # The listing includes its own descriptor, which is closed by now.
    return {int(fd) for fd in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{fd}")}


def obstacles(fds: Set[int]) -> Iterator[str]:
    """Describes each thing that rules out forking. Of the descriptors, it considers only `fds`."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name = (thread / "comm").read_text(errors="replace").strip()
            if int(thread.name) != os.getpid() and name != _HARMLESS_THREAD:
                yield "a running thread"
    for fd in fds:
        if not _is_file_for_reading(fd) and (target := os.readlink(f"/proc/self/fd/{fd}")) not in _STATELESS_DEVICES:
            yield f"{target} open"
    for mapping in Path("/proc/self/maps").read_bytes().splitlines():
        # Fresh interpreters would share a file that has a name, too.
        if mapping.split()[1] == b"rw-s" and mapping.endswith((b"(deleted)", b"]")):
            yield "anonymous shared memory"
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        yield "a child process"


def _is_file_for_reading(fd: int) -> bool:
    return stat.S_ISREG(os.fstat(fd).st_mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def reopen_files(fds: Set[int]) -> None:
    """Gives this process its own offset in each of these files, which it otherwise shares with its other forks."""
    for fd in filter(_is_file_for_reading, fds):
        own = os.open(f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW)
        os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, fd, os.get_inheritable(fd))
        os.close(own)


def flush_output() -> None:
    """Writes what Python and C have buffered, which each fork would otherwise write again."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
