"""Gets each task done by some worker, and reassigns it when a worker fails."""

import itertools
import logging
from collections.abc import Collection

from feedline.core.errors import DataError, OptionError, ServiceError, shown
from feedline.loader.fair_queue import FairQueue
from feedline.loader.isolation import Isolation
from feedline.loader.members import Host
from feedline.loader.placement import Placement
from feedline.loader.registry import Registry
from feedline.loader.sessions import Session, Task, Worker
from feedline.protocol.messages import (
    OWN_HOST,
    WHOLE_BATCH,
    BadSamples,
    Done,
    Drop,
    Failed,
    Forget,
    Hello,
    Lost,
    Ready,
    TaskError,
)

Outbox = list[tuple[bytes, object]]
_log = logging.getLogger("feedline")
_CRASHES_WHILE_ALONE = 2
_SECONDS_FOR_A_REPLACEMENT = 3.0


class Dispatcher:
    def __init__(self, outbox: Outbox, expected_workers: int, shared_transforms: Collection[str]) -> None:
        """`shared_transforms` are those that any client may name."""
        self.registry = Registry()
        self.placement = Placement(self.registry, Isolation(self.registry, shared_transforms))
        self._outbox, self.expected_workers = outbox, expected_workers
        self.active = 0
        """The number of sessions that have recently sent a message."""
        self._fair_queue = FairQueue()
        self._parked: dict[Task, tuple[str, float]] = {}
        """Tasks that wait for a crashed worker's replacement, each with the replica's id and a deadline."""
        self.new_number = itertools.count(1).__next__

    def enqueue(self, task: Task, first: bool = False) -> None:
        (task.session.queue.appendleft if first else task.session.queue.append)(task)
        self._fair_queue.add(task.session)

    def withdraw(self, task: Task) -> None:
        """Removes a task that the client has finished with, whatever state it is in."""
        if task.worker:
            self._take_back(task, task.worker)
        elif task in task.session.deferred:
            task.session.deferred.remove(task)
        elif self._parked.pop(task, None) is None and not task.is_finished:
            task.session.queue.remove(task)
            if not task.session.queue:
                self._fair_queue.remove(task.session)
        self._mark_finished(task)

    def _take_back(self, task: Task, worker: Worker) -> None:
        # Where messages are the main cost, the drop goes with the next assignment. Otherwise the slot is freed now.
        if worker.give_up(task.number) is None and (task.session.is_light or worker.host.id != OWN_HOST):
            worker.dropped.append(task.number)
        elif worker in self.registry:
            self._outbox.append((worker.peer, Drop([task.number])))
        task.worker, task.number = None, self.new_number()  # A report that is already on its way must not count.

    def _mark_finished(self, task: Task) -> None:
        session, task.is_finished = task.session, True
        if session.suspects and (cleared := [row for row, owner in session.suspects.items() if owner is task]):
            for row in cleared:
                del session.suspects[row], session.crashes[row]
            self.resume(session)

    def resume(self, session: Session) -> None:
        """Queues the deferred tasks. Those that still have to wait are deferred again when their turn comes."""
        while session.deferred:
            self.enqueue(session.deferred.pop(), first=True)

    def forget(self, session: Session) -> None:
        """Withdraws all of a session's tasks without a `Drop`, which would let a held slot be reused."""
        self._fair_queue.remove(session)
        self.placement.heavy.discard(session)
        session.has_ended = True
        for task in session.tasks.values():
            self._parked.pop(task, None)
            if task.worker:
                task.worker.give_up(task.number)
        session.tasks.clear()
        session.queue.clear()
        session.deferred.clear()
        self._outbox += [(worker.peer, Forget(session.number)) for worker in self.registry]

    def assign_queued(self, now: float) -> None:
        """Assigns queued tasks to free workers, in the fair queue's order."""
        registry, placement = self.registry, self.placement
        while self._fair_queue:
            broken, free = bool(registry.cannot_start) and not len(registry), placement.least_busy(now)
            for session in self._fair_queue if free or broken or placement.heavy else ():
                if (worker := placement.for_session(session, free, now)) or broken:
                    break
            else:
                return
            task = session.queue.popleft()
            self._fair_queue.served(session)
            if worker:
                self._assign(task, worker, now)
            else:
                self._fail(task, ServiceError.__name__, registry.cannot_start)

    def move_late_tasks(self, now: float) -> None:
        for task, slow, idle in self.placement.late(now):
            self._take_back(task, slow)
            self._assign(task, idle, now)
            self.registry.moved += 1

    def recall(self, session: Session, host: Host) -> None:
        """Requeues the session's tasks that this host is working on."""
        for task in reversed(session.tasks.values()):
            if task.worker and task.worker.host is host and not task.is_finished:
                self.requeue(task, task.worker)

    def grant(self, session: Session) -> None:
        """Updates the session's credit. Among many streams, each gets credit for twice its share of the workers."""
        workers = max(self.expected_workers, len(self.registry))
        session.credit.grant(min(workers, max(2, -(-2 * workers // (self.active or 1)))), session.is_light)

    def _assign(self, task: Task, worker: Worker, now: float) -> None:
        try:
            assignment = task.assignment_in(worker.host.place)
        except DataError as error:
            self._fail(task, DataError.__name__, str(error))
            return
        except Exception as error:
            # Other trainers depend on this process, so not even a bug of ours may end it.
            _log.exception("A batch could not be assigned.")
            self._fail(task, ServiceError.__name__, f"The daemon failed on a batch with {error!r}. Its log has more.")
            return
        suspects = task.session.suspects
        # A task that owns a suspect row never waits, or two tasks could deadlock.
        if suspects and task not in suspects.values() and any(row in task.rows for row in suspects):
            if task.worker:  # That worker still holds the task's first try.
                self._take_back(task, task.worker)
            task.session.deferred.append(task)
            return
        self.placement.give(task, worker, now)
        assignment.dropped, worker.dropped = worker.dropped, []
        self._outbox.append((worker.peer, assignment))

    def _fail(self, task: Task, kind: str, text: str) -> None:
        self._mark_finished(task)
        self.registry.failed += 1
        if not task.session.has_failed:  # The prefetched batches usually fail in the same way, so log only one.
            task.session.has_failed = True
            _log.info("A batch of stream %d has failed. %s", task.session.number, shown(text.partition("\n")[0]))
        self._outbox.append((task.session.peer, Failed(task.session.token, task.request, kind, text)))

    def add_worker(self, peer: bytes, hello: Hello, now: float) -> None:
        worker = self.registry.add(peer, hello)
        for task in [task for task, (replica, _) in self._parked.items() if replica == hello.replica]:
            del self._parked[task]
            self._assign(task, worker, now)

    def take_report(self, worker: Worker, report: Done | BadSamples | TaskError, now: float) -> None:
        """Handles a worker's report. It is ignored if it is a duplicate, or if the task was withdrawn or moved."""
        task = worker.give_up(report.task)
        worker.is_stalled = False
        if task is None:
            return
        if isinstance(report, Done):
            self._announce(task, worker, report, now)
        elif isinstance(report, TaskError):
            where = "" if worker.host.id == OWN_HOST else f" (on {worker.host.name})"
            self._fail(task, report.kind, report.text + where)
        else:
            # Reassign it to the same worker, which still has the good samples.
            task.note_bad(report)
            self._assign(task, worker, now)

    def _announce(self, task: Task, worker: Worker, done: Done, now: float) -> None:
        session, hello = task.session, worker.hello
        session.note(done, len(task.rows), now)
        if task.longest_step:
            session.time_limit = max(session.time_limit, 3 * (task.longest_step + 1))
        self.registry.count(worker, done, len(task.rows))
        self.placement.note(task, worker, done, now)
        try:
            self.grant(session)  # The size of a batch may not have been known until now.
        except OptionError as error:
            self._take_back(task, worker)
            self._fail(task, OptionError.__name__, str(error))
            return
        self._mark_finished(task)
        ready = Ready(
            session=session.token,
            request=task.request,
            worker=hello.worker,
            pid=hello.pid,
            address=hello.address,
            key=hello.key,
            slot=done.slot,
            fd=done.fd,
            slots=done.slots,
            arrays=done.arrays,
            unscaled=done.unscaled,
            seconds=done.seconds,
            hits=done.hits,
            obstacles=done.obstacles,
            samples=len(task.rows),
            columns=task.columns,
            bad=task.bad_rows(),
            bad_drawn=task.bad_drawn,
            credit=session.credit.ahead,
            holdable=session.credit.holdable,
            cache=session.cache_use.added_to(self.registry.cache),
            encoding=done.encoding,
            doubt=done.doubt,
            scaling=done.scaling,
        )
        self._outbox.append((session.peer, ready))

    def requeue(self, task: Task, worker: Worker) -> None:
        """Takes a task from its worker, and puts it at the front of its session's queue."""
        self._take_back(task, worker)
        self.enqueue(task, first=True)

    def lose(self, worker: Worker, lost: Lost, now: float) -> None:
        self.registry.remove(worker)
        for task in reversed(worker.tasks.values()):
            task.worker = None
            rows = [each.row for each in lost.samples if each.task == task.number and task.has(each.row)]
            if rows and lost.cause == "stuck":
                # The sample may only be slow, so each try gets twice the time. The client's timeout ends the tries.
                task.own_time_limit = min(2 * task.time_limit, 1 << 20)
                task.session.suspects.setdefault(rows[0], task)
                task.session.deferred.append(task)
            elif WHOLE_BATCH in rows and task.alone and task.crashes + 1 >= _CRASHES_WHILE_ALONE:
                what = "batch_transform" if task.session.spec.batch_transform else "Joining the samples"
                what, option = ("collate_fn or __getitems__", "num_workers") if task.chosen else (what, "workers")
                how = lost.how.partition(":\n")[0]
                text = f"{what} crashed each worker that tried it on {task.path(WHOLE_BATCH)}: the last {how}."
                self._fail(task, DataError.__name__, f"{text} Pass {option}=0 to debug it in your own process.")
            elif rows and self._may_crash_again(task, rows, lost):
                # Trying it on the dead worker's replacement spares the healthy ones.
                self._parked[task] = worker.hello.replica, now + _SECONDS_FOR_A_REPLACEMENT
            else:
                self.enqueue(task, first=True)
        worker.tasks.clear()

    def _may_crash_again(self, task: Task, rows: list[int], lost: Lost) -> bool:
        session, was_alone, task.alone = task.session, task.alone, True
        if not was_alone and lost.cause != "crashed":
            return False
        if WHOLE_BATCH in rows:
            task.crashes += was_alone
            return True
        for row in rows:
            session.suspects.setdefault(row, task)
        session.crashes[rows[0]] += was_alone
        if session.crashes[rows[0]] < _CRASHES_WHILE_ALONE:
            return True
        how = lost.how.partition(":\n")[0]
        session.crashers[rows[0]] = f"crashed each worker that tried it: the last {how}"
        session.progress += 1
        _log.warning("%s %s.", task.path(rows[0]), session.crashers[rows[0]])
        return False

    def tick(self, now: float) -> None:
        self.placement.tick(now)
        for worker in self.registry:
            if worker.dropped:
                self._outbox.append((worker.peer, Drop(worker.dropped)))
                worker.dropped = []
        for task in [task for task, (_, until) in self._parked.items() if now >= until]:
            del self._parked[task]
            self.enqueue(task, first=True)
