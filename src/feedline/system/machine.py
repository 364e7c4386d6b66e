"""How much of this host the process may really use."""

import contextlib
import ctypes
import functools
import gc
import hashlib
import math
import os
import platform
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_ROOT = Path("/")
_LARGEST_RESERVE = 64 * 10**9


class Memory(NamedTuple):
    machine: str
    """An id that is equal for all containers on one machine."""
    physical: int
    usable: int
    """How much of the physical memory this container may use."""


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yields this process's cgroup and its ancestors, for cgroup v1 and v2. A limit on any of them applies."""
    try:
        lines = (_ROOT / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = _ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            inner = Path(path.lstrip("/"))
            # In a container the mount is the container's own group, and the longer paths do not exist.
            yield from (mount / folder for folder in (inner, *inner.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Returns the numbers in these files, or none if a file is absent or says "max" or -1, for no limit."""
    with contextlib.suppress(OSError, ValueError):
        found = [int(word) for name in names for word in (folder / name).read_text().split()]
        if found and min(found) > 0:
            return found
    return []


def allowed_cpus(pid: int = 0) -> set[int]:
    """Returns the affinity mask of this process or another, or an empty set if that process is gone."""
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    with contextlib.suppress(OSError):
        return os.sched_getaffinity(pid)
    return set()


def cpu_quota() -> int | None:
    """Returns the cgroups' CPU quota, rounded up to whole CPUs, or None if there is none."""
    quotas = (
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _cgroup_folders("cpu")
    )
    return min((math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2), default=None)


def usable_cpus() -> int:
    """Returns the number of CPUs that the affinity mask and cgroup quotas allow."""
    allowed = len(allowed_cpus())
    return min(allowed, cpu_quota() or allowed)


def _boot() -> str:
    with contextlib.suppress(OSError):
        return (_ROOT / "proc/sys/kernel/random/boot_id").read_text()
    return platform.node()


def memory() -> Memory:
    return Memory(_boot(), _physical_memory(), usable_memory())


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@functools.cache
def place() -> str:
    """Returns an id that is equal for processes that can share memory: in one container, or outside any on a host."""
    marks = [_boot()]
    with contextlib.suppress(OSError):
        marks += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "net")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


def usable_memory() -> int:
    """Bytes of physical memory, or the cgroup's limit if that is lower."""
    return min([_physical_memory(), *filter(None, map(_memory_limit, _cgroup_folders("memory")))])


def _memory_limit(cgroup: Path) -> int | None:
    """memory.high counts as a limit: beyond it nothing is killed, but processes are throttled almost to a halt."""
    limits = [_numbers(cgroup, f"memory.{name}") for name in ("max", "high", "limit_in_bytes")]
    return min((limit[0] for limit in limits if limit), default=None)


def _limits_and_free_memory() -> Iterator[tuple[int, int]]:
    """Yields the limit of the host and of each enclosing cgroup, and how much of it is free or page cache."""
    physical = _physical_memory()
    for kilobytes in _entries(_ROOT / "proc/meminfo", "MemAvailable:"):
        yield physical, 1024 * kilobytes
    for folder in _cgroup_folders("memory"):
        if (limit := _memory_limit(folder)) and limit < physical:
            for usage_file, prefix in (("memory.current", ""), ("memory.usage_in_bytes", "total_")):
                for used in _numbers(folder, usage_file):
                    files = _entries(folder / "memory.stat", f"{prefix}active_file", f"{prefix}inactive_file")
                    yield limit, limit - used + sum(files)


def available_memory() -> int:
    """Returns the bytes that can be allocated now without evicting anything but page cache."""
    return max(0, min(usable_memory(), address_space(), *(free for _, free in _limits_and_free_memory())))


def address_space() -> int:
    """Returns how many bytes a process may map, which `ulimit -v` limits."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return 2**63 if limit == resource.RLIM_INFINITY else limit


def spare_memory() -> int:
    """Returns the bytes that can be taken while the host and every cgroup keep their reserve. It can be negative."""
    spare = (free - min(limit // 5, _LARGEST_RESERVE) for limit, free in _limits_and_free_memory())
    return min(spare, default=_physical_memory())


def _entries(file: Path, *names: str) -> list[int]:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return [int(words[1]) for words in map(str.split, file.read_text().splitlines()) if words[0] in names]
    return []


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses the cyclic garbage collector."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def starting_up() -> Iterator[None]:
    """Wraps a command's imports. Their objects are permanent, so they are excluded from garbage collection."""
    with gc_paused():
        yield
        gc.freeze()


def return_free_memory() -> None:
    """Returns freed memory to the system. Otherwise glibc keeps much of what indexing used for the whole run."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def keep_freed_memory() -> None:
    """Raises glibc's trim threshold. ZeroMQ allocates each frame anew, and glibc would return the pages between
    batches. Once it has freed one large block, it keeps up to twice that size.
    """
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(30 << 20))))
