"""The template process, which loads our code and the user's once, and then forks a worker for each request."""

import dataclasses
import os
import socket
from collections.abc import Callable
from pathlib import Path

import msgspec

from feedline.system import adoption, compile_notice, fork_safety
from feedline.worker.settings import Descriptors, TemplateReport, TemplateSettings, WorkerSettings

NAME = "feedline-tmpl"
"""The process name. The command line cannot tell the template from its workers, since they inherit it."""
_LONGEST_REQUEST = 1 << 18


def serve(settings: TemplateSettings, load: Callable[[], None]) -> WorkerSettings | None:
    """Returns in each new worker, with its settings. In the template it returns None, when there is no more to do."""
    workers_name = os.fsdecode(Path("/proc/self/comm").read_bytes().strip())
    adoption.set_name(NAME)
    with socket.socket(fileno=settings.socket) as supervisor:
        supervisor.set_inheritable(False)

        def send(report: TemplateReport) -> None:
            supervisor.send(msgspec.json.encode(report))

        compile_notice.report = lambda is_compiling: send(TemplateReport(is_compiling=is_compiling))
        ours = fork_safety.open_descriptors()
        load()
        fork_safety.flush_output()
        users = fork_safety.open_descriptors() - ours
        if not settings.forks_always and (obstacle := next(fork_safety.obstacles(users), None)):
            send(TemplateReport(obstacle=obstacle))
            return None
        send(TemplateReport(is_ready=True))
        while True:
            request, fds, _, _ = socket.recv_fds(supervisor, _LONGEST_REQUEST, len(dataclasses.fields(Descriptors)))
            if not request:
                return None
            if adoption.fork_sibling():
                break
            for fd in fds:
                os.close(fd)
        adoption.set_name(workers_name)
        send(TemplateReport(worker_pid=os.getpid()))
        os.setsid()  # Until the supervisor can know its pid, the worker is killed with the template's process group.
    fork_safety.reopen_files(users)
    worker = msgspec.json.decode(request, type=WorkerSettings)
    received = dict(zip(worker.fds.by_name(), fds, strict=True))
    if settings.transforms is not None:
        os.close(received["transforms"])  # The loaded code is remembered by the template's own descriptor.
        received["transforms"] = settings.transforms
    return dataclasses.replace(worker, fds=dataclasses.replace(worker.fds, **received))
