"""Gets each task done by some worker, whatever becomes of the ones that it is given to."""

import logging

from feedline.core import fields
from feedline.core.errors import DataError, ServiceError
from feedline.core.messages import Broke, Done, Drop, Failed, Forget, Hello, Lost, Pulse, Ready, Spoiled
from feedline.loader.roster import Roster, Worker
from feedline.loader.sessions import Session, Task

Outbox = list[tuple[bytes, object]]
_log = logging.getLogger("feedline")
_CRASHES_WHILE_ALONE = 2
_SECONDS_FOR_A_REPLACEMENT = 3.0


class Dispatcher:
    def __init__(self, outbox: Outbox, memory: int) -> None:
        self.roster = Roster()
        self._outbox, self._memory = outbox, memory
        self._turns: dict[Session, None] = {}
        """The sessions with queued tasks, the next to be served first."""
        self._parked: dict[Task, tuple[str, float]] = {}
        """Tasks that wait for the replacement in a seat, and until when."""

    def enqueue(self, task: Task, first: bool = False) -> None:
        (task.session.queue.appendleft if first else task.session.queue.append)(task)
        self._turns.setdefault(task.session)

    def withdraw(self, task: Task) -> None:
        """The client has finished with the task, in whatever state it is."""
        if worker := task.worker:
            worker.tasks.pop(task.number, None)
            if worker in self.roster:
                self._outbox.append((worker.peer, Drop(task.number)))
        elif self._parked.pop(task, None) is None and not task.settled:
            task.session.queue.remove(task)

    def forget(self, session: Session) -> None:
        """Withdraws all of a session's tasks without a `Drop`, which would let a held slot be reused."""
        self._turns.pop(session, None)
        for task in session.tasks.values():
            self._parked.pop(task, None)
            if task.worker:
                task.worker.tasks.pop(task.number, None)
        session.tasks.clear()
        session.queue.clear()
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
            self._outbox.append((worker.peer, task.assignment()))
        except DataError as error:
            self._fail(task, DataError.__name__, str(error))
        else:
            task.worker = worker
            worker.tasks[task.number] = task

    def _fail(self, task: Task, kind: str, text: str) -> None:
        task.settled = True
        self._outbox.append((task.session.peer, Failed(task.session.token, task.request, kind, text)))

    def welcome(self, peer: bytes, hello: Hello) -> None:
        worker = self.roster.add(peer, hello)
        for task in [task for task, (seat, _) in self._parked.items() if seat == hello.seat]:
            del self._parked[task]
            self._assign(task, worker)

    def take_report(self, worker: Worker, report: Done | Spoiled | Broke, now: float) -> None:
        """A report on a task that has been withdrawn or moved is ignored; so is a second one."""
        task = worker.tasks.pop(report.task, None)
        if task is None:
            return
        if isinstance(report, Done):
            self._announce(task, worker, report, now)
        elif isinstance(report, Broke):
            self._fail(task, report.kind, report.text)
        else:
            # Back to the same worker, which still has the good samples.
            rows = set(task.rows.tolist())
            task.bad.update((row, why) for row, why in report.bad if row in rows)
            self._assign(task, worker)

    def _announce(self, task: Task, worker: Worker, done: Done, now: float) -> None:
        session, hello = task.session, worker.hello
        task.settled = True
        worker.batches += 1
        session.batches += 1
        session.samples += len(task.rows)
        session.hits += done.hits
        session.ledger.add(0, done.seconds, now)
        session.batch_bytes = max(session.batch_bytes, fields.extent(done.fields))
        self.roster.samples += len(task.rows)
        self.roster.hits += done.hits
        bad = [(row, task.sentence(row)) for row in task.bad]
        where = hello.worker, hello.pid, hello.address, done.slot, done.fd, done.slots, done.fields
        credit = session.credit(len(self.roster), self._memory)
        ready = Ready(session.token, task.request, *where, done.seconds, done.hits, task.columns(), bad, credit)
        self._outbox.append((session.peer, ready))

    def take_pulse(self, pulse: Pulse) -> None:
        running = {number: task for worker in self.roster for number, task in worker.tasks.items()}
        for number, row, seconds in pulse.samples:
            task = running.get(number)
            if task is None or task.worker is None or row not in task.rows:
                continue
            if row not in task.seen:
                task.seen.add(row)
                task.session.progress += 1
            elif seconds:
                task.holdup = (
                    f"Worker {task.worker.hello.pid} is stuck reading or decoding {task.path(row)}. "
                    "Check that file and its disk, or raise timeout."
                )

    def lose(self, worker: Worker, lost: Lost, now: float) -> None:
        self.roster.remove(worker, lost.how)
        _log.warning("%s Its work has been moved.", self.roster.last_loss)
        for task in reversed(worker.tasks.values()):
            task.worker = None
            rows = [row for number, row in lost.samples if number == task.number and row in task.rows]
            if rows and self._suspect(task, rows, lost):
                # Trying it on the dead worker's replacement spares the healthy ones.
                self._parked[task] = worker.hello.seat, now + _SECONDS_FOR_A_REPLACEMENT
            else:
                self.enqueue(task, first=True)
        worker.tasks.clear()

    def _suspect(self, task: Task, rows: list[int], lost: Lost) -> bool:
        """Notes that these rows were in hand. Returns whether the task is likely to end its next worker too."""
        if lost.cause == "stuck":
            # It may only be slow, so each try gets longer. The client's timeout ends the tries.
            task.patience = min(2 * task.patience, 1 << 20)
            return False
        was_alone, task.alone = task.alone, True
        if not was_alone:
            return lost.cause == "crashed"
        row = rows[0]
        task.crashes[row] = task.crashes.get(row, 0) + 1
        if task.crashes[row] < _CRASHES_WHILE_ALONE:
            return True
        how = lost.how.partition(":\n")[0]
        task.session.crashers[row] = f"crashed each worker that tried it: the last {how}"
        task.session.progress += 1
        _log.warning("%s %s.", task.path(row), task.session.crashers[row])
        return False

    def tick(self, now: float) -> None:
        for task in [task for task, (_, until) in self._parked.items() if now >= until]:
            del self._parked[task]
            self.enqueue(task, first=True)
