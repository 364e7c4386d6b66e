"""The template process as its supervisor sees it. Nothing here waits for it."""

import contextlib
import os
import signal
import socket
import subprocess
from typing import Self

import msgspec

from feedline.core import time_limits
from feedline.system import adoption, children, compile_notice, forking
from feedline.worker.settings import Role, TemplateReport, TemplateSettings, WorkerSettings
from feedline.worker.sizing import PoolConfig

_LONGEST_REPORT = 1 << 16


class Template:
    def __init__(self, pool_config: PoolConfig, fork_without: list[int] | None = None) -> None:
        """Starts a fresh interpreter, or with `fork_without` a fork of this process that closes those descriptors."""
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        """When it is readable, call `receive`."""
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(self.socket.close)
            settings = TemplateSettings(
                theirs.fileno(), pool_config.transforms, pool_config.has_images, pool_config.forks == "always"
            )
            role, fds = Role(template=settings), [fd for fd in (settings.socket, settings.transforms) if fd is not None]
            self._process: children.Process = (
                children.spawn("feedline.worker", role, fds)
                if fork_without is None
                else forking.spawn("feedline.worker", role, [*fork_without, self.socket.fileno()])
            )
            on_failure.pop_all()
        self.socket.setblocking(False)
        self.obstacle = ""
        """Why the user's code cannot be forked, if the template has found that."""
        self._is_ready = self._is_compiling = False
        self._checks_loading = self._checks_stopped = 0
        self._forking: adoption.Adopted | None = None
        self._adopting = contextlib.ExitStack()

    @classmethod
    def forked(cls, pool_config: PoolConfig, own_fds: list[int]) -> Self | None:
        """Forks a template from a daemon that has only made its imports, and has no more than `own_fds` open."""
        with contextlib.suppress(OSError):
            if (
                pool_config.workers
                and pool_config.forks != "never"
                and forking.is_safe([*own_fds, pool_config.transforms])
            ):
                return cls(pool_config, own_fds)
        return None

    @property
    def is_idle(self) -> bool:
        """Whether it has loaded the user's code and is not in the middle of a fork."""
        return self._is_ready and self._forking is None

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None and not children.is_stopped(self._process)

    def fork(self, settings: WorkerSettings) -> adoption.Adopted:
        """Asks an idle template for a worker. If this raises, kill the template."""
        self._adopting.enter_context(adoption.adopting())
        socket.send_fds(self.socket, [msgspec.json.encode(settings)], list(settings.fds.by_name().values()))
        self._forking = adoption.Adopted()
        return self._forking

    def receive(self) -> bool:
        """Takes in the reports that have arrived. Returns whether the template is still of use."""
        try:
            while data := self.socket.recv(_LONGEST_REPORT):
                report = msgspec.json.decode(data, type=TemplateReport)
                self._is_compiling, self.obstacle = report.is_compiling, report.obstacle
                self._is_ready |= report.is_ready
                if report.worker_pid and self._forking:
                    self._forking.pid, self._forking = report.worker_pid, None
                    self._adopting.close()
        except BlockingIOError:
            return not self.obstacle
        except ConnectionError:  # It ended with a request unread.
            pass
        return False

    def check(self) -> bool:
        """Call once a second. Returns whether the template is still of use."""
        if self._is_compiling:
            compile_notice.show_once()
        self._checks_loading = 0 if self._is_ready else self._checks_loading + 1
        self._checks_stopped = self._checks_stopped + 1 if children.is_stopped(self._process) else 0
        return (
            self.receive()
            and self._process.poll() is None
            and self._checks_loading <= time_limits.STARTING_WORKER
            and self._checks_stopped < time_limits.STOPPED_PROCESS
        )

    def kill(self) -> None:
        """Kills the template, with any processes that the user's code has started there and any unfinished fork."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        if unfinished := self._forking:
            self.receive()  # The worker may have just reported its pid and left the group.
            unfinished.kill()
            if not unfinished.pid:
                unfinished.returncode = -signal.SIGKILL
        self._adopting.close()
        self.socket.close()

    def reap(self, seconds: float = 0) -> bool:
        """Returns whether the template is gone, and with it whatever we have adopted from an unfinished fork."""
        try:
            self._process.wait(seconds)
            while os.waitpid(-self._process.pid, os.WNOHANG)[0]:
                pass
        except subprocess.TimeoutExpired:
            return False
        except ChildProcessError:
            return True
        return False
