"""The workers that the loader knows, and whose turn it is."""

import dataclasses
from collections.abc import Iterator

from feedline.core.messages import CacheSize, Hello
from feedline.loader.sessions import LIGHT_TASKS_PER_WORKER, Task

# One task in hand and one waiting: the worker never idles for a round trip, and little is tied to a slow one.
# Light tasks take less time than a round trip, so more of them wait.
_TASKS_PER_WORKER, _LIGHT_TASK = 2, 2 / LIGHT_TASKS_PER_WORKER


@dataclasses.dataclass(eq=False)
class Worker:
    peer: bytes
    hello: Hello
    tasks: dict[int, Task] = dataclasses.field(default_factory=dict)
    """Assigned, and not yet reported on."""
    dropped: list[int] = dataclasses.field(default_factory=list)
    """Tasks whose slots are free, which it has yet to be told."""
    batches: int = 0
    unreachable_since: float | None = None
    is_stalled: bool = False
    """Whether work that it is given now could end up waiting behind a stuck sample."""


class Roster:
    def __init__(self) -> None:
        self._by_peer: dict[bytes, Worker] = {}
        self.lost = self.samples = self.hits = 0
        self.cache = CacheSize(0, 0)
        self.last_loss = ""
        self.cannot_start = ""

    def __iter__(self) -> Iterator[Worker]:
        return iter(list(self._by_peer.values()))

    def __len__(self) -> int:
        return len(self._by_peer)

    def __contains__(self, worker: Worker) -> bool:
        return self._by_peer.get(worker.peer) is worker

    def at(self, peer: bytes) -> Worker | None:
        return self._by_peer.get(peer)

    def add(self, peer: bytes, hello: Hello) -> Worker:
        self.cannot_start = ""
        return self._by_peer.setdefault(peer, Worker(peer, hello))

    def remove(self, worker: Worker, how: str) -> None:
        del self._by_peer[worker.peer]
        self.lost += 1
        self.last_loss = f"Worker {worker.hello.pid} {how}."

    def least_busy(self) -> Worker | None:
        """A worker that has room for another task, if any has."""
        best, fewest = None, _TASKS_PER_WORKER - 0.01
        for worker in self._by_peer.values():
            load = sum([_LIGHT_TASK if task.session.is_light else 1 for task in worker.tasks.values()])
            if load < fewest and worker.unreachable_since is None and not worker.is_stalled:
                best, fewest = worker, load
                if not fewest:
                    break
        return best
