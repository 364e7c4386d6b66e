"""Keeps one stream's slow transform from starving the others.

A worker runs one transform call at a time, and cannot interrupt it. So other streams go to workers that slow code does
not occupy, and while they are active, slow streams are kept off half of the workers.
"""

import math
from collections.abc import Iterable

from feedline.core.diagnosis import TRANSFORM
from feedline.loader.registry import Roster
from feedline.loader.sessions import Session, Task, Worker
from feedline.protocol.messages import Done

_SLOW_SECONDS = 1.0
_OCCUPIED_SECONDS = 1.5  # Until just after the next pulse, which renews it.
_ACTIVE_SECONDS = 10.0


class Isolation:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.slow: set[Session] = set()
        """The streams whose transform has lately taken a second or more for a sample."""
        self.occupied: dict[Worker, float] = {}
        """The workers that are in such a call, and until when they are taken to be."""
        self._reserved: set[Worker] = set()

    def note_slow_call(self, worker: Worker, task: Task | None, now: float) -> None:
        """`task` is None if nobody waits for the call any longer."""
        self.occupied[worker] = now + _OCCUPIED_SECONDS
        if task:
            self.slow.add(task.session)

    def note_done(self, task: Task, worker: Worker, done: Done) -> None:
        """For a stream with a transform."""
        self.occupied.pop(worker, None)
        if sum(done.seconds[TRANSFORM : TRANSFORM + 1]) < _SLOW_SECONDS * len(task.rows):
            self.slow.discard(task.session)

    def avoided_by(self, session: Session, now: float) -> set[Worker]:
        """The workers that its tasks must not go to. If all are occupied, it has to share one."""
        if session in self.slow:
            forbidden, unwanted = self._reserved, self._reserved | self.occupied.keys()
        else:
            forbidden, unwanted = set(), {*self.occupied, *filter(self._slow_tasks, self._roster)}
        has_choice = any(worker.is_usable(now) and worker not in unwanted for worker in self._roster)
        return unwanted if has_choice else forbidden

    def tick(self, sessions: Iterable[Session], now: float) -> list[tuple[Task, Worker]]:
        """Renews the reservation, and gives the slow tasks that have to leave a reserved worker."""
        self.occupied = {worker: until for worker, until in self.occupied.items() if now < until}
        is_wanted = self.slow and any(each not in self.slow and now - each.heard < _ACTIVE_SECONDS for each in sessions)
        usable = [worker for worker in self._roster if worker.is_usable(now)] if is_wanted else []
        # The same workers as before, or else those whose slow batches are due last.
        usable.sort(key=lambda worker: (worker in self._reserved, self._first_due(worker)), reverse=True)
        self._reserved = set(usable[: len(usable) // 2])
        return [(task, worker) for worker in self._reserved for task in reversed(self._slow_tasks(worker))]

    def _slow_tasks(self, worker: Worker) -> list[Task]:
        return [task for task in worker.tasks.values() if task.session in self.slow]

    def _first_due(self, worker: Worker) -> float:
        return min((task.request for task in self._slow_tasks(worker)), default=math.inf)
