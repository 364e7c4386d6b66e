"""One worker process as its supervisor sees it, and the checks of its health."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
from collections.abc import Iterable

from feedline.core import time_limits
from feedline.protocol import addresses, sockets
from feedline.protocol.messages import Activity, LossCause, Lost, TaskRow
from feedline.system import children, compile_notice, shm
from feedline.worker.endpoints import HostConfig
from feedline.worker.heartbeat import CurrentSample, Heartbeat
from feedline.worker.settings import RENEW, Descriptors, Role, WorkerSettings
from feedline.worker.sizing import PoolConfig
from feedline.worker.supervisor.template import Template

_IN_A_TRANSFORM = (Activity.TRANSFORMING, Activity.FIRST_CALL)
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)


class Child:
    def __init__(
        self, host_config: HostConfig, replica: str, number: int, pool_config: PoolConfig, template: Template | None
    ) -> None:
        """Forks the worker from `template`, or without one starts a fresh interpreter."""
        self.name = secrets.token_hex(4)
        batch_server, advertised = host_config.endpoints.of(number, self.name)
        self._socket_file = addresses.socket_file(batch_server)
        with contextlib.ExitStack() as cleanup:
            heartbeat = shm.nameless_file("heartbeat")
            cleanup.callback(os.close, heartbeat)
            self._heartbeat = Heartbeat(heartbeat, pool_config.threads_in_all)
            reader, writer = os.pipe()
            cleanup.callback(os.close, writer)
            self.error_pipe = open(reader, "rb", buffering=0)  # noqa: SIM115
            """Becomes readable when the process ends."""
            os.set_blocking(reader, False)
            self.cache_socket, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
            """The socket on which the worker's requests to the cache's allocator arrive."""
            self.cache_socket.setblocking(False)
            cleanup.callback(theirs.close)
            key = None
            if host_config.key:
                key = shm.file_of("key", json.dumps(host_config.key.as_list()).encode())
                cleanup.callback(os.close, key)
            fds = Descriptors(heartbeat, writer, theirs.fileno(), pool_config.transforms, key)
            settings = WorkerSettings(
                name=self.name,
                number=number,
                workers=pool_config.workers,
                has_images=pool_config.has_images,
                replica=replica,
                threads=pool_config.threads,
                threads_in_all=pool_config.threads_in_all,
                loader=host_config.loader,
                host=host_config.host,
                generation=host_config.generation,
                sources=host_config.sources,
                checked_at=host_config.checked_at,
                batch_server=batch_server,
                advertised=advertised,
                encrypts=host_config.endpoints.encrypt,
                cache=pool_config.cache,
                cache_dir=pool_config.cache_dir,
                fds=fds,
            )
            self.process: children.Process = (
                template.fork(settings)
                if template
                else children.spawn("feedline.worker", Role(worker=settings), list(fds.by_name().values()))
            )
        self._beats = self._silent = self._stopped = 0
        self.ages: dict[tuple[int, CurrentSample], int] = {}
        """For each thread and its sample, the number of checks for which the sample has been at its present step."""

    @property
    def has_started(self) -> bool:
        return self._heartbeat.beats > 0

    def check(self) -> Lost | None:
        """Call once a second. Returns a report if the worker has to be replaced.

        Time is counted in these calls, so that a suspended host does not find every worker late when it wakes.
        """
        if self.process.poll() is not None:
            return self.exit_report()
        beats = self._heartbeat.beats
        self._beats, self._silent = beats, self._silent + 1 if beats == self._beats else 0
        self._stopped = self._stopped + 1 if children.is_stopped(self.process) else 0
        if is_compiling := self._heartbeat.is_compiling:
            compile_notice.show_once()
        self._count_ages(is_compiling)
        if self._stopped >= time_limits.STOPPED_PROCESS:
            return self._lost("stopped", "was stopped by a signal", [])
        if stuck := {sample: age for (_, sample), age in self.ages.items() if age >= sample.time_limit}:
            first, age = next(iter(stuck.items()))
            what = "call of a transform" if first.activity in _IN_A_TRANSFORM else "sample"
            return self._lost("stuck", f"spent {age} s on one {what}, and was killed", stuck)
        # A library may hold the GIL for a whole sample, and then the sample's own time limit applies.
        usual = time_limits.STARTING_WORKER if is_compiling or not beats else time_limits.SILENT_WORKER
        if self._silent > (limit := max([usual, *(sample.time_limit for _, sample in self.ages)])):
            return self._lost("stopped", f"showed no sign of life for {limit} s", [])
        return None

    def _count_ages(self, is_compiling: bool) -> None:
        """Updates `ages`. Time spent compiling, or behind another thread's transform with the GIL, is not counted."""
        current_samples = self._heartbeat.current_samples()
        is_in_a_call = any(sample.activity in _IN_A_TRANSFORM for sample in current_samples.values())
        is_held_up = is_compiling or (self._silent > 1 and is_in_a_call)
        before, self.ages = self.ages, {}
        for thread, sample in current_samples.items():
            if is_held_up and sample.activity == Activity.READING:
                sample = sample._replace(activity=int(Activity.WAITING))
            is_timed = sample.activity != Activity.WAITING
            self.ages[thread, sample] = before.get((thread, sample), -1) + 1 if is_timed else 0

    def abandoned(self) -> Lost:
        return self._lost(
            "stuck", "was still in a call of the transform of a stream that had ended, and was killed", []
        )

    def exit_report(self) -> Lost:
        """Returns the report on a worker that has ended, or is about to."""
        error_text = (self.error_pipe.read(4096) or b"").decode(errors="replace").strip()
        if error_text == RENEW:
            return self._lost("renewed", "has made way for a new worker", [])
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.5)
        status = self.process.returncode
        how = "closed its pipe to the supervisor" if status is None else children.how_it_ended(status)
        cause: LossCause = "killed" if status in _KILLED_FROM_OUTSIDE else "crashed"
        suspects = [
            sample for sample in self._heartbeat.current_samples().values() if sample.activity != Activity.WAITING
        ]
        return self._lost(cause, f"{how}:\n{error_text}\n" if error_text else how, suspects)

    def _lost(self, cause: LossCause, how: str, samples: Iterable[CurrentSample]) -> Lost:
        return Lost(self.name, cause, how, [TaskRow(sample.task, sample.row) for sample in samples])

    def kill(self) -> None:
        """Sends SIGKILL, since a worker has no state that would be worth a graceful shutdown."""
        self.process.kill()
        self.error_pipe.close()
        self.cache_socket.close()

    def reap(self, seconds: float = 0) -> bool:
        """Returns whether the process is gone. A process that waits on a dead disk can outlast SIGKILL."""
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        if self._socket_file:
            sockets.remove_if_stale(self._socket_file)
        return True
