"""A host and a worker, as the loader sees them."""

import dataclasses
from collections.abc import Collection
from typing import Generic, Protocol, TypeVar

from feedline.protocol.messages import OWN_HOST, CacheSize, Hello
from feedline.system import machine


class _Work(Protocol):
    """The part of a task that `WorkerOf` needs. `Task` refers to its worker, so importing it would be circular."""

    number: int
    weight: int


_Task = TypeVar("_Task", bound=_Work)


@dataclasses.dataclass(eq=False)
class Host:
    id: str
    name: str
    place: str
    peer: bytes = b""
    """The ZeroMQ identity of the host's supervisor."""
    memory: machine.Memory | None = None
    cache: CacheSize = dataclasses.field(default_factory=lambda: CacheSize(0, 0))
    workers: int = 0
    silent_ticks: int = 0


@dataclasses.dataclass(eq=False)
class WorkerOf(Generic[_Task]):
    peer: bytes
    hello: Hello
    host: Host
    tasks: dict[int, _Task] = dataclasses.field(default_factory=dict)
    """The tasks that are assigned and not yet reported on, by number."""
    load: int = 0
    """The sum of the weights of `tasks`."""
    dropped: list[int] = dataclasses.field(default_factory=list)
    """Tasks whose slots are free, and which the worker has yet to be told to drop."""
    batches: int = 0
    reported: float = 0.0
    unreachable_since: float | None = None
    is_stalled: bool = False
    """Whether a new task could end up waiting behind a stuck sample."""
    strikes: int = 0
    """How many times in a row this worker's tasks had to be moved to a faster host."""
    struck: float = 0.0
    backoff_until: float = 0.0

    @property
    def name(self) -> str:
        return f"Worker {self.hello.pid}" + ("" if self.host.id == OWN_HOST else f" on {self.host.name}")

    def is_usable(self, now: float) -> bool:
        return self.unreachable_since is None and not self.is_stalled and now >= self.backoff_until

    def is_outside(self, avoided: Collection[object]) -> bool:
        return self not in avoided and self.host not in avoided

    def take(self, task: _Task) -> None:
        self.tasks[task.number] = task
        self.load += task.weight

    def give_up(self, number: int) -> _Task | None:
        if task := self.tasks.pop(number, None):
            self.load -= task.weight
        return task
