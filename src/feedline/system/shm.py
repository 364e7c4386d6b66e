"""Shared memory that cannot outlive its users: memfd files, attached through /proc and verified by name.

Unlike POSIX shared memory, a memfd leaves nothing behind after `kill -9` and does not count against /dev/shm.

conda's and uv's Pythons are built against an old glibc, and so lack `os.memfd_create` or the constants for seals.
This module asks the kernel directly.
"""

import ctypes
import errno
import fcntl
import itertools
import mmap
import os
import platform
import secrets
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_MAP_FIXED, _MADV_COLLAPSE = 0x10, 25
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2
_SYS_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "ppc64le": 360}
"""System call numbers, for glibc before 2.27, which has no `memfd_create`."""
HUGE_PAGE = 2 << 20


def memfd(name: str) -> int:
    """The descriptor of a new, empty file in memory. Raises `OSError` where the system has or allows none."""
    arguments = f"feedline-{name}".encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING
    if hasattr(_libc, "memfd_create"):
        fd: int = _libc.memfd_create(*arguments)
    elif sys.platform == "linux" and platform.machine() in _SYS_MEMFD_CREATE:
        fd = _libc.syscall(ctypes.c_long(_SYS_MEMFD_CREATE[platform.machine()]), *arguments)
    else:
        raise OSError(errno.ENOSYS, "this system has no memfd_create")
    if fd < 0:
        raise OSError(ctypes.get_errno(), f"memfd_create failed: {os.strerror(ctypes.get_errno())}")
    return fd


def explained(error: OSError) -> str:
    """Why shared memory could not be made or mapped, and what to do about it."""
    remedies = {
        errno.EMFILE: "raise ulimit -n",
        errno.EFBIG: "raise ulimit -f",
        errno.ENOMEM: "free some memory, or raise ulimit -v",
        errno.ENOSPC: "free some memory",
        errno.EPERM: "have the sandbox or seccomp profile allow it",
        errno.ENOSYS: "it takes Linux 3.17 or later, and a sandbox that allows it",
    }
    return "; ".join(filter(None, [error.strerror or str(error), remedies.get(error.errno or 0)]))


def _map(address: int | None, size: int, protection: int, flags: int, fd: int) -> int:
    mapped: int = _libc.mmap(address, size, protection, flags, fd, 0)
    if mapped == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapped


def _unmap(address: int, size: int, before: list[Callable[[], None]]) -> None:
    for call in before:
        call()
    _libc.munmap(address, size)


class Mapping:
    """A writable, shared mapping of files, which is unmapped when the last array over it is freed.

    Python's own `mmap` keeps a descriptor open for each mapping, and a trainer may hold any number of batches.
    """

    def __init__(self, fds: Sequence[int], populate: bool = True, is_private: bool = False) -> None:
        """The files are mapped end to end, so all but the last must be whole pages long. `is_private` maps them
        copy-on-write.
        """
        sizes = [os.fstat(fd).st_size for fd in fds]
        size = sum(sizes)
        reserved = _map(None, size + HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1)
        self.before_unmapping: list[Callable[[], None]] = []
        """Calls to make while the memory is still mapped. They must not refer to this object."""
        weakref.finalize(self, _unmap, reserved, size + HUGE_PAGE, self.before_unmapping).atexit = False
        self.address = address = reserved + -reserved % HUGE_PAGE
        flags = (mmap.MAP_PRIVATE if is_private else mmap.MAP_SHARED) | _MAP_FIXED
        flags |= getattr(mmap, "MAP_POPULATE", 0) if populate else 0
        for at, fd, length in zip(itertools.accumulate(sizes, initial=address), fds, sizes, strict=False):
            _map(at, length, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd)
        self.size = size
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }

    def array(self) -> NDArray[np.uint8]:
        """A new base array. Every view, slice and tensor made from it keeps that array, and so the mapping, alive."""
        return np.asarray(self)


def make_huge(unwritten: NDArray[np.uint8]) -> bool:
    """Allocates the huge pages that lie wholly in this part of a `Mapping`, if Linux (6.1 or later) has them to give.

    Small pages cost three times as much to fill, and shared memory gets no huge ones by default.
    """
    pages = unwritten[-unwritten.ctypes.data % HUGE_PAGE :]
    pages = pages[: len(pages) & -HUGE_PAGE]
    pages[::HUGE_PAGE] = 0  # Touch each page, since MADV_COLLAPSE skips ranges that are entirely unallocated.
    return not len(pages) or not _libc.madvise(pages.ctypes.data, len(pages), _MADV_COLLAPSE)


def new_name() -> str:
    return secrets.token_hex(12)


def create(name: str, size: int) -> tuple[int, Mapping]:
    """A descriptor and a mapping of new shared memory. Raises `OSError` where there is none to be had."""
    fd = memfd(name)
    try:
        # Allocated now and sealed, so that a shortage is an error here and never a SIGBUS in a trainer.
        os.posix_fallocate(fd, 0, size)
        fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_SHRINK)
        return fd, Mapping([fd])
    except OSError:
        os.close(fd)
        raise


def attach(pid: int, fd: int, name: str) -> Mapping:
    """Maps what another process made with `create`. Raises `OSError` unless it is provably that memory."""

    def prove(link: str) -> None:
        if os.readlink(link).removesuffix(" (deleted)") != f"/memfd:feedline-{name}":
            raise OSError("the worker is on another host or in another container")

    # Check before opening, since on another host this is an unrelated file; and after, since the fd may be reused.
    prove(f"/proc/{pid}/fd/{fd}")
    mine = os.open(f"/proc/{pid}/fd/{fd}", os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        prove(f"/proc/self/fd/{mine}")
        return Mapping([mine])
    finally:
        os.close(mine)


def nameless_file(purpose: str) -> int:
    """The descriptor of a file to hand to a child: in memory if possible, and in no folder either way."""
    try:
        return memfd(purpose)
    except OSError:
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())


def file_of(purpose: str, data: bytes) -> int:
    """A `nameless_file` with this content."""
    fd = nameless_file(purpose)
    with open(fd, "wb", closefd=False) as file:
        file.write(data)
    return fd


def content(fd: int) -> bytes:
    """The file's bytes. It maps the file instead of reading it, since all children share the descriptor's offset."""
    return Mapping([fd]).array().tobytes()
