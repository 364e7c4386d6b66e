"""The loader's decisions, with no socket and no clock: events and the time go in, and messages come out."""

import json
from collections.abc import Collection, Mapping

from feedline.core import machine
from feedline.core.catalog import Catalog
from feedline.core.diagnosis import WORKER_STAGES
from feedline.core.errors import FeedlineError, ServiceError
from feedline.core.messages import (
    HELD_BATCHES,
    AskRows,
    AskStatus,
    AskTable,
    Broke,
    Bye,
    CacheSize,
    CannotStart,
    Done,
    Gone,
    Hello,
    Lost,
    Open,
    Opened,
    Ping,
    Poll,
    Pulse,
    Refused,
    SomeRows,
    Spoiled,
    Status,
    Unknown,
    Waiting,
    Want,
)
from feedline.core.spec import MAX_PREFETCH
from feedline.loader import status
from feedline.loader.admission import Admission
from feedline.loader.dispatch import Dispatcher, Outbox
from feedline.loader.roster import Worker
from feedline.loader.sessions import Session, Task

IDLE_SECONDS = 120.0
MAX_SESSIONS = 1024
# A supervisor's report says which sample was in hand, so it is worth a short wait.
_SECONDS_FOR_A_REPORT = 3.0


class Scheduler:
    def __init__(
        self, catalogs: Mapping[str, Catalog], address: str, workers: int, memory: int, transforms: Collection[str] = ()
    ) -> None:
        """`workers` is how many are expected, and `memory` the host's, in bytes."""
        self._admission = Admission(catalogs, address, memory, transforms)
        self._address, self._expected_workers, self._memory = address, workers, memory
        self._outbox: Outbox = []
        self._dispatcher = Dispatcher(self._outbox, memory)
        self.roster = self._dispatcher.roster
        self._sessions: dict[bytes, Session] = {}

    def handle(self, peer: bytes, message: object, now: float) -> Outbox:
        try:
            self._route(peer, message, now)
        except FeedlineError as error:
            self._outbox.append((peer, Refused(type(error).__name__, str(error))))
        return self._flush()

    def tick(self, now: float) -> Outbox:
        """Call about once a second. The pings are how the socket loop comes to know who is gone."""
        for session in list(self._sessions.values()):
            if now - session.heard > IDLE_SECONDS:
                self._forget(session)
                self._outbox.append((session.peer, Unknown(session.token)))
            else:
                session.history.append((now, session.samples))
                self._outbox.append((session.peer, Ping()))
        for worker in self.roster:
            if worker.unreachable_since is None:
                if worker.tasks:
                    self._outbox.append((worker.peer, Ping()))
            elif now - worker.unreachable_since > _SECONDS_FOR_A_REPORT:
                self._lose(worker, Lost(worker.hello.worker, "killed", "lost its connection", []), now)
                self._outbox.append((worker.peer, Unknown(0)))
        self._dispatcher.tick(now)
        self._admission.expire(now - IDLE_SECONDS)
        return self._flush()

    def unreachable(self, peer: bytes, now: float) -> Outbox:
        """A message to this peer was lost, so nothing that it believes can be relied on."""
        if session := self._sessions.get(peer):
            self._forget(session)
        if (worker := self.roster.at(peer)) and worker.unreachable_since is None:
            worker.unreachable_since = now
        return self._flush()

    def _flush(self) -> Outbox:
        self._dispatcher.deal()
        messages = self._outbox.copy()
        self._outbox.clear()
        return messages

    def _route(self, peer: bytes, message: object, now: float) -> None:
        match message:
            case Want() | Poll() | Bye():
                self._in_session(peer, message, now)
            case Done() | Spoiled() | Broke():
                if worker := self.roster.at(peer):
                    self._dispatcher.take_report(worker, message, now)
                else:
                    self._outbox.append((peer, Unknown(0)))
            case Open():
                self._open(peer, message, now)
            case SomeRows():
                if request := self._admission.take_rows(peer, message, now):
                    self._open(peer, request, now)
            case AskTable():
                self._outbox.append((peer, self._admission.table_part(message)))
            case Hello():
                self._dispatcher.welcome(peer, message)
            case Pulse():
                self._dispatcher.take_pulse(message, now)
            case Lost():
                for worker in self.roster:
                    if worker.hello.worker == message.worker:
                        self._lose(worker, message, now)
            case CacheSize():
                self.roster.cache = message
            case CannotStart(reason):
                self.roster.cannot_start = (
                    f"Feedline's workers cannot start. The last one {reason.strip()}\n"
                    'Check the installation with "pip check", and the limits on memory and processes.'
                )
            case AskStatus():
                report = status.report(self._address, self._admission.datasets, self.roster, self._sessions, now)
                self._outbox.append((peer, Status(json.dumps(report))))
            case _:
                raise ServiceError(f"A loader takes no {type(message).__name__} message.")

    def _open(self, peer: bytes, request: Open, now: float) -> None:
        session = self._sessions.get(peer)
        if session is None or session.token != request.session:
            if session is not None:
                self._forget(session)
            if len(self._sessions) >= MAX_SESSIONS:
                raise ServiceError(f"The daemon already serves {MAX_SESSIONS:,} streams. Close some.")
            if (start := self._admission.lacking(peer, request, now)) is not None:
                self._outbox.append((peer, AskRows(request.session, start)))
                return
            dataset, portion = self._admission.admit(peer, request)
            session = Session(self._dispatcher.new_number(), peer, request.session, dataset, portion, now)
            machine.check_room(session.batch_bytes, self._credit(session), self._memory)
            self._sessions[peer] = session
        dataset, selection = session.dataset, session.portion.selection
        about = dataset.name, selection.samples, dataset.catalog.classes, dataset.fingerprint, selection.digest
        self._outbox.append((peer, Opened(session.token, *about, session.portion.warnings, self._credit(session))))

    def _credit(self, session: Session) -> int:
        return session.credit(max(self._expected_workers, len(self.roster)), self._memory)

    def _in_session(self, peer: bytes, message: Want | Poll | Bye, now: float) -> None:
        session = self._sessions.get(peer)
        if session is None or session.token != message.session:
            if not isinstance(message, Bye):
                self._outbox.append((peer, Unknown(message.session)))
            return
        session.heard = now
        if isinstance(message, Want):
            session.ledger.add(len(WORKER_STAGES), message.seconds, now)
            self._want(session, message)
        elif isinstance(message, Poll):
            if self._expected_workers and not len(self.roster) and not self.roster.lost:
                session.progress += 1  # The first workers are starting, and their supervisor bounds that wait.
            self._dispatcher.resume(session)
            reason = status.holdup(self._address, self.roster, session)
            self._outbox.append((peer, Waiting(session.token, session.progress, reason)))
        else:
            self._forget(session)

    def _want(self, session: Session, want: Want) -> None:
        for request in want.finished:
            if task := session.tasks.pop(request, None):
                self._dispatcher.withdraw(task)
        samples = session.portion.selection.samples
        most = (session.spec.prefetch or MAX_PREFETCH) + HELD_BATCHES + 2
        for request, epoch, start, stop in want.ranges:
            if request in session.tasks:
                continue
            if not start < stop <= min(samples, start + session.spec.batch_size):
                raise ServiceError(f"Samples {start} to {stop} are no batch of this stream.")
            if len(session.tasks) >= most:
                raise ServiceError(f"This stream has asked for more than its credit of {most} batches.")
            session.tasks[request] = Task(self._dispatcher.new_number(), session, request, epoch, start, stop)
            self._dispatcher.enqueue(session.tasks[request])

    def _forget(self, session: Session) -> None:
        del self._sessions[session.peer]
        self._dispatcher.forget(session)

    def _lose(self, worker: Worker, lost: Lost, now: float) -> None:
        self._dispatcher.lose(worker, lost, now)
        self._outbox += [(peer, Gone(session.token, lost.worker)) for peer, session in self._sessions.items()]
