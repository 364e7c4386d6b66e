"""The hosts and workers that the loader knows, and what they have done."""

import collections
import platform
from collections.abc import Iterator

from feedline.core.diagnosis import WORKER_STAGES, accrue
from feedline.loader.members import Host
from feedline.loader.sessions import Worker
from feedline.protocol.messages import OWN_HOST, CacheBytes, CacheSize, Done, Hello
from feedline.system import machine


class Registry:
    def __init__(self) -> None:
        self.workers: dict[bytes, Worker] = {}
        self.hosts = {OWN_HOST: Host(OWN_HOST, platform.node(), machine.place())}
        self.lost = self.batches = self.samples = self.hits = self.moved = self.failed = 0
        self.seconds = [0.0] * len(WORKER_STAGES)
        self.rejected: collections.deque[tuple[str, str]] = collections.deque(maxlen=10)
        """The name and reason of the hosts that were most recently rejected and have not joined since."""
        self.cache = CacheBytes()
        self.last_loss = ""
        self.cannot_start = ""

    def __iter__(self) -> Iterator[Worker]:
        return iter(list(self.workers.values()))

    def __len__(self) -> int:
        return len(self.workers)

    def __contains__(self, worker: Worker) -> bool:
        return self.workers.get(worker.peer) is worker

    def named(self, name: str) -> Worker | None:
        return next((worker for worker in self.workers.values() if worker.hello.worker == name), None)

    def add(self, peer: bytes, hello: Hello) -> Worker:
        self.cannot_start = ""
        if peer not in self.workers:
            self.workers[peer] = Worker(peer, hello, self.hosts[hello.host])
            self.hosts[hello.host].workers += 1
        return self.workers[peer]

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.peer]
        worker.host.workers -= 1

    def take_cache_size(self, size: CacheSize) -> None:
        self.hosts[size.host].cache = size
        self.sum_caches()

    def sum_caches(self) -> None:
        """Call when a host's cache has changed, or the host is gone."""
        caches = [host.cache for host in self.hosts.values()]
        self.cache = CacheBytes(
            used=sum(each.used for each in caches),
            budget=sum(each.budget for each in caches),
            is_on_disk=any(each.is_on_disk for each in caches),
            host_budget=max((each.budget * each.ranks for each in caches), default=0),
        )

    def count(self, worker: Worker, done: Done, samples: int) -> None:
        worker.batches += 1
        self.batches += 1
        self.samples += samples
        self.hits += done.hits
        accrue(self.seconds, 0, done.seconds)
