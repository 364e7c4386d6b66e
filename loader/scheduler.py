"""The loader's decisions, with no socket and no clock: events and the time go in, and messages come out."""

import itertools
import json
import logging
from collections.abc import Collection, Mapping, Sequence

from feedline.core import time_limits
from feedline.core.catalog import Catalog
from feedline.core.diagnosis import WORKER_STAGES
from feedline.core.errors import FeedlineError, NoRoom, ServiceError, shown
from feedline.loader import status
from feedline.loader.admission import Admission
from feedline.loader.budget import Budget
from feedline.loader.dispatch import Dispatcher, Outbox
from feedline.loader.host_check import HostCheck, Versions
from feedline.loader.hosts import Hosts
from feedline.loader.sessions import Session, Task, Worker
from feedline.loader.stalls import Stalls
from feedline.pipeline.datasets import StreamCheck
from feedline.protocol.messages import (
    AskRows,
    AskStatus,
    AskTable,
    Bye,
    Done,
    Factory,
    Gone,
    LateFetch,
    Open,
    Ping,
    Poll,
    Refused,
    SomeRows,
    Status,
    Unknown,
    Waiting,
    Want,
)

_log = logging.getLogger("feedline")
MAX_SESSIONS, MAX_SESSIONS_OF_A_KEY = 1024, 768
_ACTIVE_SECONDS = 2.0


class Scheduler:
    def __init__(
        self,
        catalogs: Mapping[str, Catalog],
        address: str,
        workers: int,
        budget: Budget,
        transforms: Collection[str] = (),
        versions: Versions = dict,
        check_stream: StreamCheck = lambda _: [],
        factories: Sequence[Factory] = (),
    ) -> None:
        """`workers` is the number of workers to expect. `versions` returns the versions that other hosts must match."""
        self._admission = Admission(catalogs, address, budget, transforms, check_stream)
        self._address, self._budget = address, budget
        self._outbox: Outbox = []
        self._dispatcher = Dispatcher(self._outbox, workers, transforms if budget.is_shared else ())
        self.registry = self._dispatcher.registry
        self._stalls, host_check = Stalls(self._dispatcher), HostCheck(self._admission.datasets, versions, factories)
        self._hosts = Hosts(self._outbox, self._dispatcher, self._stalls, host_check, budget, self._say_gone)
        self._numbers = itertools.count(1)
        self._sessions: dict[bytes, Session] = {}

    def take(self, peer: bytes, message: object, now: float, key: str = "") -> None:
        """Handles a message. `key` is the peer's authenticated public key. The replies wait for `flush`."""
        try:
            self._route(peer, message, now, key)
        except FeedlineError as error:
            self.refuse(peer, error)

    def refuse(self, peer: bytes, error: FeedlineError) -> None:
        self._outbox.append((peer, Refused(type(error).__name__, str(error))))

    def tick(self, now: float) -> Outbox:
        """Call about once a second. It pings the peers, because a failed send is how the server finds one gone."""
        for session in list(self._sessions.values()):
            if now - session.heard > time_limits.IDLE_STREAM:
                self._forget(session)
                self._outbox.append((session.peer, Unknown(session.token)))
            else:
                session.links.tick(now)
                session.history.append((now, session.samples))
                self._outbox.append((session.peer, Ping()))
        self._dispatcher.active = sum(now - each.heard < _ACTIVE_SECONDS for each in self._sessions.values())
        self._hosts.tick(now)
        self._dispatcher.tick(now)
        self._stalls.tick(self._sessions.values(), now)
        self._admission.expire(now - time_limits.IDLE_STREAM)
        return self.flush(now)

    @property
    def may_have_stragglers(self) -> bool:
        """Whether one host could be holding up another. If so, call `rebalance` many times a second."""
        return len(self.registry.hosts) > 1 and any(worker.tasks for worker in self.registry.workers.values())

    def rebalance(self, now: float) -> Outbox:
        self._dispatcher.move_late_tasks(now)
        return self.flush(now)

    def unreachable(self, peer: bytes, now: float) -> Outbox:
        """Call when a send has failed. The peer has missed a message, so its state can no longer be trusted."""
        if session := self._sessions.get(peer):
            self._forget(session)
        self._hosts.unreachable(peer, now)
        return self.flush(now)

    def flush(self, now: float) -> Outbox:
        self._dispatcher.assign_queued(now)
        messages = self._outbox.copy()
        self._outbox.clear()
        return messages

    def _route(self, peer: bytes, message: object, now: float, key: str) -> None:
        match message:
            case Want() | Poll() | Bye():
                self._in_session(peer, message, now)
            case Done():  # A shortcut past the cases below, since half of all messages are `Done`.
                self._hosts.handle(peer, message, now)
            case Open():
                self._open(peer, message, now, key)
            case SomeRows():
                if request := self._admission.take_rows(peer, message, now):
                    self._open(peer, request, now, key)
            case AskTable():
                self._outbox.append((peer, self._admission.table_part(message)))
            case AskStatus():
                report = status.report(self._address, self._admission.datasets, self.registry, self._sessions, now)
                self._outbox.append((peer, Status(json.dumps(report))))
            case _:
                self._hosts.handle(peer, message, now)

    def _open(self, peer: bytes, request: Open, now: float, key: str) -> None:
        session = self._sessions.get(peer)
        if session is None or session.token != request.session:
            if session is not None:
                self._forget(session)
            if len(self._sessions) >= MAX_SESSIONS:
                raise ServiceError(f"The daemon already serves {MAX_SESSIONS:,} streams. Close some.")
            if key and sum(each.client == key for each in self._sessions.values()) >= MAX_SESSIONS_OF_A_KEY:
                raise ServiceError(f"This key already has {MAX_SESSIONS_OF_A_KEY} streams. Close some, or use another.")
            try:
                if waiting := self._admission.waiting_for_sizes(request):
                    self._outbox.append((peer, waiting))
                    return
                if (start := self._admission.upload_offset(peer, request, now)) is not None:
                    self._outbox.append((peer, AskRows(request.session, start)))
                    return
                dataset, stream_data = self._admission.admit(peer, request)
                session = Session(next(self._numbers), peer, key, request, dataset, stream_data, self._budget, now)
                self._dispatcher.grant(session)
            except BaseException as error:
                self._budget.release(peer)
                if isinstance(error, NoRoom) and request.is_resumed:
                    return  # The client will ask again. After a restart, hosts with the memory may yet rejoin.
                raise
            self._sessions[peer] = session
            self._dispatcher.active += 1
            _log.info("Stream %d of %s has opened.", session.number, shown(dataset.name))
        self._outbox.append(
            (peer, session.stream_data.opened(session.token, session.credit.ahead, self.registry.cache))
        )

    def _in_session(self, peer: bytes, message: Want | Poll | Bye, now: float) -> None:
        session = self._sessions.get(peer)
        if session is None or session.token != message.session:
            if not isinstance(message, Bye):
                self._outbox.append((peer, Unknown(message.session)))
            return
        session.heard = now
        if isinstance(message, Bye):
            self._forget(session)
            return
        if message.late and len(self.registry.hosts) > 1:
            self._take_late_fetches(session, message.late, now)
        if isinstance(message, Want):
            session.stage_times.add(len(WORKER_STAGES), message.seconds, now)
            self._want(session, message)
        else:
            if self._dispatcher.expected_workers and not len(self.registry) and not self.registry.last_loss:
                session.progress += 1  # The first workers are starting, and their supervisor bounds that wait.
            self._dispatcher.resume(session)
            reason = status.wait_reason(self.registry, session, bool(self._dispatcher.placement.isolation.occupied))
            self._outbox.append((peer, Waiting(session.token, session.progress, reason)))

    def _take_late_fetches(self, session: Session, fetches: list[LateFetch], now: float) -> None:
        for host in self._dispatcher.placement.take_late_fetches(session, fetches, now):
            self._dispatcher.recall(session, host)
            workers = [worker.hello for worker in self.registry if worker.host is host]
            self._outbox += [(session.peer, Gone(session.token, hello.worker)) for hello in workers]
            _log.warning(
                "Stream %d gets no pixels from the host %s, and goes on without it for a while. Check that its trainer "
                "can reach %s.",
                *(session.number, host.name, workers[0].address),
            )

    def _want(self, session: Session, want: Want) -> None:
        for request in want.finished:
            if task := session.tasks.pop(request, None):
                self._dispatcher.withdraw(task)
        samples = session.stream_data.selection.samples
        for wanted in want.ranges:
            request, start, stop = wanted.request, wanted.start, wanted.stop
            if request in session.tasks:
                continue
            if wanted.chosen:
                if not (session.is_private and session.objects):
                    raise ServiceError("A shared daemon chooses the samples itself.")
            elif not start - session.spec.pad_last < stop <= min(samples, start + session.spec.batch_size):
                raise ServiceError(f"Samples {start} to {stop} are no batch of this stream.")
            if len(session.tasks) >= (most := session.credit.most_tasks):
                raise ServiceError(f"This stream has asked for more than its credit of {most} batches.")
            session.tasks[request] = Task(self._dispatcher.new_number(), session, wanted)
            self._dispatcher.enqueue(session.tasks[request])

    def _forget(self, session: Session) -> None:
        del self._sessions[session.peer]
        self._budget.release(session.peer)
        self._dispatcher.forget(session)
        _log.info("Stream %d has ended; %s samples were made for it.", session.number, f"{session.samples:,}")

    def _say_gone(self, worker: Worker) -> None:
        self._outbox += [(peer, Gone(session.token, worker.hello.worker)) for peer, session in self._sessions.items()]
