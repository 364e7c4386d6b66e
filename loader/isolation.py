"""Keeps one stream's slow transform from starving the others.

A worker runs one transform call at a time, and cannot interrupt it. So other streams go to workers that slow code does
not occupy, and while they are active, slow transforms are kept off half of the workers. Slowness is tracked per
transform, not per stream, so that the ranks of one job never displace each other.
"""

import math
from collections.abc import Iterable

from feedline.loader.registry import Registry
from feedline.loader.sessions import Session, Task, Worker

_OCCUPIED_SECONDS = 1.5  # Until just after the next pulse, which renews it.
_SLOW_SECONDS = _ACTIVE_SECONDS = 10.0


class Isolation:
    def __init__(self, registry: Registry, untried: Iterable[str]) -> None:
        self._registry = registry
        self._untried: set[object] = set(untried)
        """The transforms that have yet to finish a call. The first call may load a model, so such a transform gets only
        half of the workers at a time, in case other streams need the rest.
        """
        self._slow: dict[object, float] = {}
        """The transforms that were recently seen in a call of a second or more, and until when they count as slow."""
        self.occupied: dict[Worker, float] = {}
        """The workers that are in such a call, and until when they count as occupied."""
        self._reserved: set[Worker] = set()

    def is_slow(self, session: Session) -> bool:
        return session.transform in self._slow

    def note_slow_call(self, worker: Worker, task: Task | None, now: float) -> None:
        """`task` is None if nobody waits for the call any longer."""
        self.occupied[worker] = now + _OCCUPIED_SECONDS
        if task:
            self._slow[task.session.transform] = now + _SLOW_SECONDS

    def note_tried(self, session: Session) -> None:
        """Records that the session's transform has finished its first call in some worker."""
        self._untried.discard(session.transform)

    def avoided_by(self, session: Session, now: float) -> set[Worker]:
        """Returns the workers that the session's tasks must not go to. If all are occupied, it has to share one."""
        transform = session.transform
        if not (self._slow or self.occupied or transform in self._untried):
            return set()
        forbidden = set(self._reserved) if transform in self._slow else set()
        if transform in self._untried:
            used = {w for w in self._registry if any(t.session.transform == transform for t in w.tasks.values())}
            if len(used) >= max(1, len(self._registry) // 2):
                forbidden |= set(self._registry) - used
        unwanted = forbidden | self.occupied.keys()
        if transform not in self._slow:
            unwanted.update(filter(self._slow_tasks, self._registry))
        has_choice = any(worker.is_usable(now) and worker not in unwanted for worker in self._registry)
        return unwanted if has_choice else forbidden

    def tick(self, sessions: Iterable[Session], now: float) -> list[tuple[Task, Worker]]:
        """Renews the set of reserved workers, and returns the slow tasks that have to leave them."""
        self.occupied = {worker: until for worker, until in self.occupied.items() if now < until}
        self._slow = {transform: until for transform, until in self._slow.items() if now < until}
        is_wanted = self._slow and any(not self.is_slow(s) and now - s.heard < _ACTIVE_SECONDS for s in sessions)
        usable = [worker for worker in self._registry if worker.is_usable(now)] if is_wanted else []
        # Prefer the workers that are already reserved, and then those whose slow batches are due last.
        usable.sort(key=lambda worker: (worker in self._reserved, self._first_due(worker)), reverse=True)
        self._reserved = set(usable[: len(usable) // 2])
        return [(task, worker) for worker in self._reserved for task in reversed(self._slow_tasks(worker))]

    def _slow_tasks(self, worker: Worker) -> list[Task]:
        return [task for task in worker.tasks.values() if self.is_slow(task.session)]

    def _first_due(self, worker: Worker) -> float:
        return min((task.request for task in self._slow_tasks(worker)), default=math.inf)
