"""Keeps a host's workers running, owns its cache, and tells the loader of each worker that is lost."""

import contextlib
import dataclasses
import logging
import os
import secrets
import select
import signal
import threading
import time
from collections.abc import Iterator
from typing import Protocol

from feedline.protocol import sockets, wire
from feedline.protocol.messages import Abandoned, Activity, CannotStart, Lost, Pulse, SampleInProgress
from feedline.system import adoption
from feedline.worker.cache.keepers import Keepers
from feedline.worker.endpoints import HostConfig
from feedline.worker.sizing import PoolConfig
from feedline.worker.supervisor.child import Child
from feedline.worker.supervisor.template import Template

_FAILED_STARTS = 3
_SECONDS_BETWEEN_FAILED_STARTS = 10


@dataclasses.dataclass
class _Replica:
    name: str = dataclasses.field(default_factory=lambda: secrets.token_hex(4))
    child: Child | None = None
    failed_starts: int = 0
    not_before: float = 0.0


@contextlib.contextmanager
def supervising(host_config: HostConfig, pool_config: PoolConfig, template: Template | None = None) -> Iterator[None]:
    """Runs the daemon's own supervisor in a thread. Every worker ends when that thread does."""
    stop_reader, stop_writer = os.pipe()

    def run() -> None:
        try:
            with sockets.Context() as context, sockets.dial(context, host_config.loader) as loader:
                supervisor = Supervisor(host_config, pool_config, Keepers(pool_config), loader)
                supervisor.run(_LocalLink(loader), stop_reader, template)
        except BaseException:
            os.kill(os.getpid(), signal.SIGTERM)  # A daemon that can have no workers must not look alive.
            raise

    thread = threading.Thread(target=run, name="supervisor", daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(stop_writer)
        thread.join()
        os.close(stop_reader)


class LoaderLink(Protocol):
    """A supervisor's connection to its loader."""

    def exchange(self, pulse: Pulse) -> list[object] | None:
        """Called once a second. Sends the pulse, and returns the replies so far, or None if the loader is lost."""

    def cannot_start(self, reason: str) -> None: ...


@dataclasses.dataclass
class _LocalLink:
    loader: sockets.Socket

    def exchange(self, pulse: Pulse) -> list[object]:
        if pulse.samples:
            sockets.send(self.loader, pulse)
        return list(map(wire.decode, sockets.arrivals(self.loader)))

    def cannot_start(self, reason: str) -> None:
        sockets.send(self.loader, CannotStart(reason))


class Supervisor:
    def __init__(
        self,
        host_config: HostConfig,
        pool_config: PoolConfig,
        keepers: Keepers,
        loader: sockets.Socket,
    ) -> None:
        self._host_config, self._pool_config, self._keepers, self._loader = (
            host_config,
            pool_config,
            keepers,
            loader,
        )
        self._replicas = [_Replica() for _ in range(pool_config.workers)]
        self._dying: list[Child | Template] = []
        self._forks = pool_config.forks != "never" and pool_config.transforms is not None and adoption.is_possible()
        self._template: Template | None = None
        self._cannot_start = ""

    def run(self, link: LoaderLink, stop: int | None = None, template: Template | None = None) -> None:
        """Supervises until the link breaks or `stop` is readable, and then kills every worker.

        It takes over a `template` that is already running. It starts one itself only for the user's code.
        """
        self._template = template
        next_check, reported = time.monotonic() + 1, None
        try:
            while True:
                self._start_missing_workers()
                if self._cannot_start:
                    link.cannot_start(self._cannot_start)
                    self._cannot_start = ""
                by_fd = {replica.child.error_pipe.fileno(): replica for replica in self._replicas if replica.child}
                cache_sockets = {
                    replica.child.cache_socket.fileno(): replica.child.cache_socket
                    for replica in self._replicas
                    if replica.child
                }
                size = self._pool_config.cache_size(
                    self._keepers.cache.used, self._keepers.cache.budget, self._host_config.host
                )
                if reported != size:
                    sockets.send(self._loader, reported := size)
                poller = select.poll()
                template_fd = self._template.socket.fileno() if self._template else None
                for fd in (stop, template_fd, *cache_sockets, *by_fd):
                    if fd is not None:
                        poller.register(fd, select.POLLIN)
                for fd, _ in poller.poll(max(0.0, next_check - time.monotonic()) * 1000):
                    if fd == stop:
                        return
                    if fd == template_fd:
                        if self._template and not self._template.receive():
                            self._drop_template()
                    elif fd in cache_sockets:
                        self._keepers.answer(cache_sockets[fd])
                    elif child := by_fd[fd].child:
                        self._replace(by_fd[fd], child, child.exit_report())
                if time.monotonic() >= next_check:
                    self._keepers.cache.adjust_budget()
                    if (replies := link.exchange(self._check())) is None:
                        return
                    for replica in self._replicas:
                        if replica.child and Abandoned(replica.child.name) in replies:
                            self._replace(replica, replica.child, replica.child.abandoned())
                    next_check = time.monotonic() + 1
        finally:
            self._drop_template()
            children = [replica.child for replica in self._replicas if replica.child]
            for child in children:
                child.kill()
                self._keepers.forget(child.cache_socket)
            deadline = time.monotonic() + 2
            for dying in (*children, *self._dying):
                dying.reap(max(0.0, deadline - time.monotonic()))

    def _start_missing_workers(self) -> None:
        for number, replica in enumerate(self._replicas):
            if replica.child is None and time.monotonic() >= replica.not_before:
                try:
                    # A retry is always a fresh interpreter, in case the fork was the cause of the failure.
                    template = None if replica.failed_starts else self._live_template()
                    if template is None or template.is_idle:
                        replica.child = Child(self._host_config, replica.name, number, self._pool_config, template)
                except OSError as error:
                    self._failed_to_start(replica, f"could not be started: {error}")

    def _live_template(self) -> Template | None:
        if self._template and self._template.is_idle and not self._template.is_running:
            self._drop_template()
        if self._forks and not self._template:
            self._template = Template(self._pool_config)
        return self._template

    def _drop_template(self) -> None:
        """Kills the template. If it was at work, that counts as the first failed start of each worker that waited."""
        template, self._template = self._template, None
        if template is None:
            return
        if template.obstacle:
            self._forks = False
            logging.getLogger("feedline").info("Workers are not forked, since your code has %s.", template.obstacle)
        elif not template.is_idle:
            for replica in self._replicas:
                if replica.child is None:
                    replica.failed_starts = max(replica.failed_starts, 1)
        template.kill()
        self._dying.append(template)

    def _check(self) -> Pulse:
        self._dying = [child for child in self._dying if not child.reap()]
        if self._template and not self._template.check():
            self._drop_template()
        samples = []
        for replica in self._replicas:
            if child := replica.child:
                if lost := child.check():
                    self._replace(replica, child, lost)
                else:
                    samples += [
                        SampleInProgress(
                            child.name, sample.task, sample.row, sample.step, Activity(sample.activity), age
                        )
                        for (_, sample), age in child.ages.items()
                    ]
        return Pulse(samples, self._host_config.host)

    def _replace(self, replica: _Replica, child: Child, lost: Lost) -> None:
        child.kill()
        self._keepers.forget(child.cache_socket)
        self._dying.append(child)
        replica.child = None
        sockets.send(self._loader, lost)
        if child.has_started:
            replica.failed_starts = 0
        else:
            self._failed_to_start(replica, lost.how)

    def _failed_to_start(self, replica: _Replica, how: str) -> None:
        replica.failed_starts += 1
        if replica.failed_starts == 1:  # The template may have loaded code that has been mended since.
            self._drop_template()
        if replica.failed_starts >= _FAILED_STARTS:
            replica.not_before = time.monotonic() + _SECONDS_BETWEEN_FAILED_STARTS
            self._cannot_start = f"Feedline's workers cannot start. The last one {how.strip()}"
            if "Traceback" in how or "\n" not in how:  # Otherwise the error already names a remedy.
                self._cannot_start += (
                    '\nCheck the installation with "pip check", and the limits on memory and processes.'
                )
