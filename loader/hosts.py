"""Tracks supervisors and their workers as they join, leave and fail."""

import logging
from collections.abc import Callable

from feedline.core import time_limits
from feedline.core.errors import ServiceError, shown
from feedline.loader.budget import Budget
from feedline.loader.dispatch import Dispatcher, Outbox
from feedline.loader.host_check import HostCheck
from feedline.loader.members import Host
from feedline.loader.sessions import Worker
from feedline.loader.stalls import Stalls
from feedline.protocol.messages import (
    OWN_HOST,
    BadSamples,
    CacheSize,
    CannotStart,
    Done,
    Hello,
    Join,
    Leave,
    Lost,
    Ping,
    Pulse,
    Refused,
    TaskError,
    Unknown,
)

_log = logging.getLogger("feedline")
# A supervisor's `Lost` says which samples the worker was on, so it is worth a short wait.
_SECONDS_FOR_A_REPORT = 3.0


class Hosts:
    def __init__(
        self,
        outbox: Outbox,
        dispatcher: Dispatcher,
        stalls: Stalls,
        host_check: HostCheck,
        budget: Budget,
        on_gone: Callable[[Worker], None],
    ) -> None:
        self._outbox, self._dispatcher, self._host_check, self._on_gone = outbox, dispatcher, host_check, on_gone
        self._registry, self._stalls, self._budget = dispatcher.registry, stalls, budget

    def handle(self, peer: bytes, message: object, now: float) -> None:
        registry = self._registry
        match message:
            case Done() | BadSamples() | TaskError() | Ping():
                if (worker := registry.workers.get(peer)) is None:
                    self._outbox.append((peer, Unknown(0)))
                elif not isinstance(message, Ping):
                    self._take_report(worker, message, now)
            case Hello() | Pulse() | CacheSize() if message.host not in registry.hosts:
                self._outbox.append((peer, Unknown(0)))
            case Hello():
                self._dispatcher.add_worker(peer, message, now)
            case Pulse():
                registry.hosts[message.host].silent_ticks = 0
                self._outbox += [(peer, reply) for reply in self._stalls.take_pulse(message, now)]
            case CacheSize():
                registry.take_cache_size(message)
            case Lost():
                if worker := registry.named(message.worker):
                    self._lose(worker, message, now)
            case CannotStart():
                # No stream fails while other workers run, so only the log reports this.
                if len(registry) and message.reason != registry.cannot_start:
                    _log.warning("%s", message.reason)
                registry.cannot_start = message.reason
            case Join():
                self._join(peer, message)
            case Leave():
                if host := self._at(peer):
                    self._remove(host, f"has left: {shown(message.reason[:500])}", now, is_lost=False)
            case _:
                raise ServiceError(f"A loader takes no {type(message).__name__} message.")

    def _at(self, peer: bytes) -> Host | None:
        return next((host for host in self._registry.hosts.values() if host.peer == peer), None)

    def _join(self, peer: bytes, join: Join) -> None:
        name, has_probed = shown(join.name[:100]), join.instance_id == self._host_check.instance_id
        if join.host in self._registry.hosts:
            self._outbox.append((peer, self._host_check.welcome()))
        elif reason := self._host_check.against_versions(join) or (has_probed and self._host_check.against_data(join)):
            self._reject(peer, name, reason)
        elif not has_probed:
            self._outbox.append((peer, self._host_check.probe_request()))
        else:
            self._registry.hosts[join.host] = Host(join.host, name, join.place, peer, join.memory)
            for refusal in [each for each in self._registry.rejected if each[0] == name]:
                self._registry.rejected.remove(refusal)
            self._count_memory()
            self._outbox.append((peer, self._host_check.welcome()))
            _log.info("The host %s has joined.", name)

    def _count_memory(self) -> None:
        self._budget.set_other_hosts(host.memory for host in self._registry.hosts.values() if host.memory)

    def _reject(self, peer: bytes, name: str, reason: str) -> None:
        _log.warning("The host %s is turned away. %s", name, reason)
        self._registry.rejected.append((name, reason))
        self._outbox.append((peer, Refused(ServiceError.__name__, f"The daemon has turned this host away. {reason}")))

    def _take_report(self, worker: Worker, report: Done | BadSamples | TaskError, now: float) -> None:
        host, task = worker.host, worker.tasks.get(report.task)
        seen = [] if isinstance(report, Done) or host.id == OWN_HOST else report.probes
        if task and seen and (reason := self._host_check.against_failure(task, seen)):
            self._reject(host.peer, host.name, reason)
            self._remove(host, "was turned away", now, is_lost=False)
        else:
            self._dispatcher.take_report(worker, report, now)

    def unreachable(self, peer: bytes, now: float) -> None:
        if (worker := self._registry.workers.get(peer)) and worker.unreachable_since is None:
            worker.unreachable_since = now
        elif host := self._at(peer):
            self._remove(host, "has lost its connection", now)

    def tick(self, now: float) -> None:
        for host in [host for host in self._registry.hosts.values() if host.id != OWN_HOST]:
            host.silent_ticks += 1
            # Time is counted in ticks, so that a loader that was itself paused does not find every host silent.
            if host.silent_ticks > time_limits.SILENT_HOST:
                self._remove(host, f"has been silent for {time_limits.SILENT_HOST} s", now)
            else:
                self._outbox.append((host.peer, Ping()))
        for worker in self._registry:
            if worker.unreachable_since is None:
                if worker.tasks:
                    self._outbox.append((worker.peer, Ping()))
            elif now - worker.unreachable_since > _SECONDS_FOR_A_REPORT:
                self._lose(worker, Lost(worker.hello.worker, "killed", "lost its connection", []), now)
                self._outbox.append((worker.peer, Unknown(0)))

    def _remove(self, host: Host, how: str, now: float, is_lost: bool = True) -> None:
        del self._registry.hosts[host.id]
        self._registry.sum_caches()
        self._count_memory()
        self._registry.last_loss = f"The host {host.name} {how}."
        self._registry.lost += host.workers * is_lost
        _log.log(logging.WARNING if is_lost else logging.INFO, "%s Its work has been moved.", self._registry.last_loss)
        for worker in self._registry:
            if worker.host is host:
                self._dispatcher.lose(worker, Lost(worker.hello.worker, "killed", how, []), now)
                self._on_gone(worker)

    def _lose(self, worker: Worker, lost: Lost, now: float) -> None:
        if lost.cause != "renewed":
            self._registry.lost += 1
            tasks = [(worker.tasks.get(each.task), each.row) for each in lost.samples if lost.cause == "stuck"]
            where = next((f" It was working on {task.path(row)}." for task, row in tasks if task), "")
            self._registry.last_loss = f"{worker.name} {lost.how}.{where}"
            _log.warning("%s Its work has been moved.", self._registry.last_loss)
        self._dispatcher.lose(worker, lost, now)
        self._on_gone(worker)
