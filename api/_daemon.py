"""The daemon process: a loader and this host's supervisor. Run as a module, it is the one behind `load()`."""

import contextlib
import logging
import os
import resource
import select
import signal
from collections.abc import Callable, Collection, Mapping

from feedline.core import children, machine, packing, shm, sockets
from feedline.core.catalog import Catalog
from feedline.core.errors import ServiceError
from feedline.loader.scheduler import Scheduler
from feedline.loader.server import serve
from feedline.worker.sizing import Crew
from feedline.worker.supervisor import supervising

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Stop(BaseException):
    """Unwinds the daemon from wherever it is, a long indexing included."""


def _stop(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C must not cut the clean-up short.
    raise _Stop


def run(
    address: str,
    index: Callable[[], Mapping[str, Catalog]],
    crew: Crew,
    transforms: Collection[str],
    on_ready: Callable[[str], None] | None = None,
    until: Callable[[], bool] = lambda: False,
) -> None:
    """Serves until a signal or `until()`. It listens and starts its workers first, and indexes meanwhile."""
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup has its way
            signal.signal(number, _stop)
    # Our threads then wait for a running one's turn to end when they wake, and so handle several messages at once.
    # The workers inherit this, and never interrupt the trainer. It does not lower anybody's share of the CPUs.
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Each client takes a descriptor here, and each of its slots one in a worker, which inherits the limit.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with (
        contextlib.suppress(_Stop),
        sockets.Context() as context,
        sockets.listening(context, address) as (router, address),
        supervising(address, crew),
    ):
        scheduler = Scheduler(index(), address, crew.workers, machine.usable_memory(), transforms)
        if on_ready is not None:
            roster = scheduler.roster
            serve(router, scheduler, lambda: len(roster) >= crew.workers or bool(roster.cannot_start))
            if roster.cannot_start:
                raise ServiceError(roster.cannot_start)
            on_ready(address)
        serve(router, scheduler, until)


def _serve_parent() -> None:
    settings = children.settings_from_parent()
    if settings["from_main_thread"]:  # Any other thread may end long before its process does.
        children.die_with_parent_thread()

    def orphaned() -> bool:
        return bool(os.getppid() != settings["parent"])

    def table_from_parent() -> dict[str, Catalog]:
        indexed = select.poll()
        indexed.register(settings["indexed"], select.POLLIN)
        while not indexed.poll(1000) and not orphaned():
            pass
        if orphaned() or not os.read(settings["indexed"], 1):
            raise _Stop
        return {settings["name"]: packing.unpacked(shm.Mapping([settings["table"]], populate=False).array())}

    logging.basicConfig(format="feedline: %(message)s")
    run(settings["address"], table_from_parent, Crew(**settings["crew"]), settings["transforms"], until=orphaned)


if __name__ == "__main__":
    _serve_parent()
