"""What a host runs: how many workers and threads, with how much cache."""

import dataclasses
from typing import Literal, Self

from feedline.core import checks
from feedline.protocol.messages import OWN_HOST, CacheSize
from feedline.system import machine
from feedline.worker.cache.budget import cache_budget, disk_budget

# Processes are faster than threads, which contend for the GIL several times a sample, but each takes its own memory.
_PROCESSES_BEFORE_THREADS = 16
Forks = Literal["always", "if safe", "never"]


@dataclasses.dataclass(frozen=True)
class DistributedJob:
    """The distributed job whose ranks on this host share a cache in memory, and the frames of `shuffle_window`."""

    name: str
    rank: int
    ranks_here: int
    """For how many ranks' budgets a segment has room."""


@dataclasses.dataclass(frozen=True)
class PoolConfig:
    workers: int
    threads: int
    cache: int
    keeps_reserve: bool
    """Whether the cache stops short of its budget when the host runs low on memory, as a default one does."""
    transforms: int | None = None
    """The descriptor of the file in which `handover.written` has stored the user's transforms and datasets."""
    forks: Forks = "if safe"
    """Whether workers that run the user's code are forked from a template that has loaded it."""
    has_images: bool = True
    """Whether workers import the image kernels as they start."""
    cache_dir: str = ""
    """The folder that the cache is in; empty if it is in memory."""
    job: DistributedJob | None = None

    @property
    def threads_in_all(self) -> int:
        """The threads in each worker. Streams with a transform have their own, so that others never wait for it."""
        return self.threads * (1 if self.transforms is None else 2)

    def cache_size(self, used: int, budget: int, host: str = OWN_HOST) -> CacheSize:
        sharers = self.job.ranks_here if self.job and not self.cache_dir else 1
        return CacheSize(used, budget, host, bool(self.cache_dir), sharers)

    @classmethod
    def sized(
        cls, pool: tuple[int, int], cache: object, transforms: int | None = None, sharers: int = 1, cache_dir: str = ""
    ) -> Self:
        """Builds a config from a `pool_size`, the user's `cache` and a `cache_folder`. `sharers` daemons divide the
        default cache in memory.
        """
        if cache_dir and (budget := disk_budget(cache, cache_dir)):
            return cls(*pool, budget, False, transforms, cache_dir=cache_dir)
        return cls(*pool, cache_budget(cache, sharers), cache is None, transforms)


def pool_size(workers: object, threads: object, cpus: int | None = None, fewest: int = 0) -> tuple[int, int]:
    """Returns (workers, threads). It checks what the user chose, and picks the rest to give each CPU a thread."""
    cpus = cpus or machine.usable_cpus()
    processes = checks.checked("workers", workers, checks.optional(checks.whole(fewest, 1024)))
    each = checks.checked("threads", threads, checks.optional(checks.whole(1, 1024)))
    if each is None:
        each = -(-cpus // _PROCESSES_BEFORE_THREADS) if processes is None else max(1, cpus // max(1, processes))
    return -(-cpus // each) if processes is None else processes, each
