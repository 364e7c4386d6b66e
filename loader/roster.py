"""The hosts and workers that the loader knows, and what they have done."""

import collections
import dataclasses
import platform
from collections.abc import Collection, Iterator

from feedline.core import machine
from feedline.core.diagnosis import WORKER_STAGES, accrue
from feedline.core.messages import OWN_HOST, CacheBytes, CacheSize, Done, Hello
from feedline.loader.sessions import Task


@dataclasses.dataclass(eq=False)
class Host:
    id: str
    name: str
    place: str
    peer: bytes = b""
    """Its supervisor."""
    memory: machine.Memory | None = None
    cache: CacheSize = dataclasses.field(default_factory=lambda: CacheSize(0, 0))
    workers: int = 0
    silent_ticks: int = 0


@dataclasses.dataclass(eq=False)
class Worker:
    peer: bytes
    hello: Hello
    host: Host
    tasks: dict[int, Task] = dataclasses.field(default_factory=dict)
    """Assigned, and not yet reported on."""
    load: int = 0
    """The sum of their weights."""
    dropped: list[int] = dataclasses.field(default_factory=list)
    """Tasks whose slots are free, which it has yet to be told."""
    batches: int = 0
    reported: float = 0.0
    unreachable_since: float | None = None
    is_stalled: bool = False
    """Whether work that it is given now could end up waiting behind a stuck sample."""
    strikes: int = 0
    """How often in a row its work had to be moved to a faster host."""
    struck: float = 0.0
    rests_until: float = 0.0

    @property
    def name(self) -> str:
        return f"Worker {self.hello.pid}" + ("" if self.host.id == OWN_HOST else f" on {self.host.name}")

    def is_usable(self, now: float) -> bool:
        return self.unreachable_since is None and not self.is_stalled and now >= self.rests_until

    def is_outside(self, avoided: "Collection[Host | Worker]") -> bool:
        return self not in avoided and self.host not in avoided

    def take(self, task: Task) -> None:
        task.worker, self.tasks[task.number] = self, task
        self.load += task.weight

    def give_up(self, number: int) -> Task | None:
        if task := self.tasks.pop(number, None):
            self.load -= task.weight
        return task


class Roster:
    def __init__(self) -> None:
        self.workers: dict[bytes, Worker] = {}
        self.hosts = {OWN_HOST: Host(OWN_HOST, platform.node(), machine.place())}
        self.lost = self.batches = self.samples = self.hits = self.moved = self.failed = 0
        self.seconds = [0.0] * len(WORKER_STAGES)
        self.turned_away: collections.deque[tuple[str, str]] = collections.deque(maxlen=10)
        """The latest hosts that have not joined since, each with the reason."""
        self.cache: CacheBytes = 0, 0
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

    def sum_caches(self) -> None:
        """Call when a host's cache has changed, or the host is gone."""
        caches = [host.cache for host in self.hosts.values()]
        self.cache = sum(each.used for each in caches), sum(each.budget for each in caches)

    def count(self, worker: Worker, done: Done, samples: int) -> None:
        worker.batches += 1
        self.batches += 1
        self.samples += samples
        self.hits += done.hits
        accrue(self.seconds, 0, done.seconds)
