"""Reading from the disk: an empty page cache, a limit on memory, and the disk's own rate."""

import contextlib
import mmap
import os
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import processes
from benchmarks.compare.cases import Batch, Job, Setup

# The stored pixels are this many times as large as the memory that a loader may use.
TIMES_THE_MEMORY = 4
BLOCK_BYTES = 4 << 20


def _files(folder: Path) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def drop_page_cache(folder: Path) -> None:
    os.sync()  # Only clean pages are dropped.
    for path in _files(folder):
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def blocks(folder: Path) -> list[tuple[str, int, int]]:
    """The path, offset and length of each block of data in a folder's files. Holes take no time to read."""
    found = []
    for path in _files(folder):
        # SEEK_DATA fails when no data is left.
        with open(path, "rb", buffering=0) as file, contextlib.suppress(OSError):
            end = 0
            while True:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
                found += [(path, at, min(BLOCK_BYTES, end - at)) for at in range(start, end, BLOCK_BYTES)]
    return found


@contextlib.contextmanager
def memory_limit(limit: int) -> Iterator[Path]:
    """A new cgroup below this process's own, as the file to which a process writes its id to join."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = Path(f"/sys/fs/cgroup/{controllers}{path}/feedline-benchmark-{secrets.token_hex(4)}")
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        if controllers in ("memory", "") and (folder.parent / name).exists():
            break
    else:
        raise PermissionError("This process has no memory cgroup")
    folder.mkdir()
    members = folder / "cgroup.procs"
    try:
        (folder / name).write_text(str(limit))
        yield members
    finally:
        processes.seconds_until(lambda: not members.read_text(), "the cgroup is empty")
        folder.rmdir()


def can_limit_memory() -> bool:
    with contextlib.suppress(OSError), memory_limit(1 << 30):
        return True
    return False


def _read_settings(job: Job) -> dict[str, int]:
    return {"threads": 8}


@contextlib.contextmanager
def _read_only(job: Job, threads: int) -> Iterator[Iterator[Batch]]:
    """The ceiling: Feedline's files in order, in large blocks and past the page cache. A batch is its share of them."""
    own = threading.local()

    def read(block: tuple[str, int, int]) -> int:
        path, offset, length = block
        if not hasattr(own, "buffer"):
            own.buffer = memoryview(mmap.mmap(-1, BLOCK_BYTES))  # O_DIRECT needs whole, aligned pages.
        with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            os.preadv(file.fileno(), [own.buffer[: length + -length % mmap.PAGESIZE]], offset)
        return length

    plan = blocks(job.cache_dir)
    total = sum(length for _, _, length in plan)

    def arrivals(lengths: Iterator[int]) -> Iterator[Batch]:
        done = 0
        for number in range(1, job.batches_an_epoch + 1):
            while done < total * number // job.batches_an_epoch:
                done += next(lengths)
            yield Batch(None, range(job.workload.batch_size))

    with ThreadPoolExecutor(threads) as pool:
        yield arrivals(pool.map(read, plan))


READ_ONLY = Setup(_read_settings, _read_only)
