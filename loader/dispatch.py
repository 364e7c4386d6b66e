"""Gets each task done by some worker, whatever becomes of the ones that it is given to."""

import itertools
import logging

from feedline.core.errors import DataError, ServiceError
from feedline.core.messages import Broke, Done, Drop, Failed, Forget, Hello, Lost, Pulse, Ready, Spoiled
from feedline.loader.roster import Roster, Worker
from feedline.loader.sessions import Session, Task

Outbox = list[tuple[bytes, object]]
_log = logging.getLogger("feedline")
_CRASHES_WHILE_ALONE = 2
_SECONDS_FOR_A_REPLACEMENT = 3.0
_SECONDS_STALLED = 1.5  # Until just after the next pulse, which renews it.


class Dispatcher:
    def __init__(self, outbox: Outbox, memory: int) -> None:
        self.roster = Roster()
        self._outbox, self._memory = outbox, memory
        self._turns: dict[Session, None] = {}
        """The sessions with queued tasks, the next to be served first."""
        self._parked: dict[Task, tuple[str, float]] = {}
        """Tasks that wait for the replacement in a seat, and until when."""
        self._stalled: dict[Worker, float] = {}
        self.new_number = itertools.count(1).__next__

    def enqueue(self, task: Task, first: bool = False) -> None:
        (task.session.queue.appendleft if first else task.session.queue.append)(task)
        self._turns.setdefault(task.session)

    def withdraw(self, task: Task) -> None:
        """The client has finished with the task, in whatever state it is."""
        if task.worker:
            self._take_back(task, task.worker)
        elif task in task.session.deferred:
            task.session.deferred.remove(task)
        elif self._parked.pop(task, None) is None and not task.settled:
            task.session.queue.remove(task)
        self._settle(task)

    def _take_back(self, task: Task, worker: Worker) -> None:
        if worker.tasks.pop(task.number, None) is None:
            worker.dropped.append(task.number)
        elif worker in self.roster:
            self._outbox.append((worker.peer, Drop([task.number])))
        task.worker, task.number = None, self.new_number()  # A report that is already on its way must not count.

    def _settle(self, task: Task) -> None:
        session, task.settled = task.session, True
        if cleared := [row for row, owner in session.suspects.items() if owner is task]:
            for row in cleared:
                del session.suspects[row], session.crashes[row]
            self.resume(session)

    def resume(self, session: Session) -> None:
        """Queues the deferred tasks. Those that still have to wait are deferred again when their turn comes."""
        while session.deferred:
            self.enqueue(session.deferred.pop(), first=True)

    def forget(self, session: Session) -> None:
        """Withdraws all of a session's tasks without a `Drop`, which would let a held slot be reused."""
        self._turns.pop(session, None)
        for task in session.tasks.values():
            self._parked.pop(task, None)
            if task.worker:
                task.worker.tasks.pop(task.number, None)
        session.tasks.clear()
        session.queue.clear()
        session.deferred.clear()
        self._outbox += [(worker.peer, Forget(session.number)) for worker in self.roster]

    def deal(self) -> None:
        """Gives queued tasks to free workers, one session after the other."""
        roster = self.roster
        broken = bool(roster.cannot_start) and not len(roster)
        while self._turns and ((worker := roster.least_busy()) or broken):
            session = next(iter(self._turns))
            del self._turns[session]
            if session.queue:
                task = session.queue.popleft()
                if worker:
                    self._assign(task, worker)
                else:
                    self._fail(task, ServiceError.__name__, roster.cannot_start)
            if session.queue:
                self._turns[session] = None

    def _assign(self, task: Task, worker: Worker) -> None:
        try:
            assignment = task.assignment()
        except DataError as error:
            self._fail(task, DataError.__name__, str(error))
            return
        suspects = task.session.suspects
        # A task that has a suspect of its own never waits, or two could wait for each other.
        if task not in suspects.values() and any(row in task.rows for row in suspects):
            if task.worker:  # Its first try is still there.
                self._take_back(task, task.worker)
            task.session.deferred.append(task)
            return
        task.worker, worker.tasks[task.number] = worker, task
        assignment.dropped, worker.dropped = worker.dropped, []
        self._outbox.append((worker.peer, assignment))

    def _fail(self, task: Task, kind: str, text: str) -> None:
        self._settle(task)
        self._outbox.append((task.session.peer, Failed(task.session.token, task.request, kind, text)))

    def welcome(self, peer: bytes, hello: Hello) -> None:
        worker = self.roster.add(peer, hello)
        for task in [task for task, (seat, _) in self._parked.items() if seat == hello.seat]:
            del self._parked[task]
            self._assign(task, worker)

    def take_report(self, worker: Worker, report: Done | Spoiled | Broke, now: float) -> None:
        """A report on a task that has been withdrawn or moved is ignored; so is a second one."""
        task = worker.tasks.pop(report.task, None)
        worker.is_stalled = False
        if task is None:
            return
        if isinstance(report, Done):
            self._announce(task, worker, report, now)
        elif isinstance(report, Broke):
            self._fail(task, report.kind, report.text)
        else:
            # Back to the same worker, which still has the good samples.
            rows = set(task.rows.tolist())
            task.bad.update((row, (source, frame, why)) for row, source, frame, why in report.bad if row in rows)
            self._assign(task, worker)

    def _announce(self, task: Task, worker: Worker, done: Done, now: float) -> None:
        session, hello = task.session, worker.hello
        self._settle(task)
        worker.batches += 1
        session.note(done, len(task.rows), now)
        self.roster.samples += len(task.rows)
        self.roster.hits += done.hits
        bad = [(row, task.sentence(row)) for row in task.bad]
        where = hello.worker, hello.pid, hello.address, done.slot, done.fd, done.slots, done.fields
        credit = session.credit(len(self.roster), self._memory)
        ready = Ready(
            session.token, task.request, *where, done.seconds, done.hits, task.columns, bad, task.passed_over, credit
        )
        self._outbox.append((session.peer, ready))

    def take_pulse(self, pulse: Pulse, now: float) -> None:
        workers = {worker.hello.worker: worker for worker in self.roster}
        for name, number, row, seconds in pulse.samples:
            if (worker := workers.get(name)) is None:
                continue
            if seconds:
                self._relieve(worker, {sample[1] for sample in pulse.samples}, now)
            task = worker.tasks.get(number)
            if task is None or row not in task.rows:
                continue
            if row not in task.seen:
                task.seen.add(row)
                task.session.progress += 1
            elif seconds:
                doing, causes = "reading or decoding", "that file and its disk"
                if task.session.spec.transform is not None:
                    doing, causes = "reading, decoding or transforming", "the transform, that file and its disk"
                task.holdup = f"A worker is stuck {doing} {task.path(row)}. Check {causes}, or raise timeout."

    def _relieve(self, worker: Worker, in_hand: set[int], now: float) -> None:
        """Moves what a worker has not begun, so that one trainer's slow file holds up no other's batch."""
        worker.is_stalled, self._stalled[worker] = True, now + _SECONDS_STALLED
        for task in [task for number, task in worker.tasks.items() if number not in in_hand]:
            self._take_back(task, worker)
            self.enqueue(task, first=True)

    def lose(self, worker: Worker, lost: Lost, now: float) -> None:
        self.roster.remove(worker, lost.how)
        _log.warning("%s Its work has been moved.", self.roster.last_loss)
        for task in reversed(worker.tasks.values()):
            task.worker = None
            rows = [row for number, row in lost.samples if number == task.number and row in task.rows]
            if rows and lost.cause == "stuck":
                # It may only be slow, so each try gets longer. The client's timeout ends the tries.
                task.patience = min(2 * task.patience, 1 << 20)
                task.session.suspects.setdefault(rows[0], task)
                task.session.deferred.append(task)
            elif rows and self._may_crash_again(task, rows, lost):
                # Trying it on the dead worker's replacement spares the healthy ones.
                self._parked[task] = worker.hello.seat, now + _SECONDS_FOR_A_REPLACEMENT
            else:
                self.enqueue(task, first=True)
        worker.tasks.clear()

    def _may_crash_again(self, task: Task, rows: list[int], lost: Lost) -> bool:
        session, was_alone, task.alone = task.session, task.alone, True
        if not was_alone and lost.cause != "crashed":
            return False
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
        for worker in self.roster:
            if worker.dropped:
                self._outbox.append((worker.peer, Drop(worker.dropped)))
                worker.dropped = []
        for task in [task for task, (_, until) in self._parked.items() if now >= until]:
            del self._parked[task]
            self.enqueue(task, first=True)
        for worker in [worker for worker, until in self._stalled.items() if now >= until]:
            del self._stalled[worker]
            worker.is_stalled = False
