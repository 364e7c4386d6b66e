"""How long processes and shared memory outlast a trainer or a daemon that is ended at full speed."""

import json
import math
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.service import family
from benchmarks.service.child import Child
from benchmarks.service.daemon import Daemon
from benchmarks.service.findings import Finding
from benchmarks.service.frames import OPTIONS

LIMIT_SECONDS = 5
PATIENCE_SECONDS = 10
SIGNALS = {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM, "kill -9": signal.SIGKILL}

Outcome = tuple[float, str]


def measure(folder: Path) -> Iterator[Finding]:
    cases: dict[str, Callable[[Path, int], Outcome]] = {
        "a load() trainer": _end_loading_trainer,
        "a connect() trainer": _end_connected_trainer,
        "the daemon": _end_daemon,
    }
    for victim, end in cases.items():
        for how, number in SIGNALS.items():
            seconds, note = end(folder, number)
            family.kill_descendants()  # What one case leaks must not count against the next.
            yield Finding.at_most(f"nothing left after {how} of {victim}", seconds, LIMIT_SECONDS, "s", note)


def _end_loading_trainer(folder: Path, number: int) -> Outcome:
    with _trainer(str(folder), workers=2, cache=0) as trainer:
        trainer.answer()
        return _end(trainer, number, spared_pids=set(), spared_memory=set())


def _end_connected_trainer(folder: Path, number: int) -> Outcome:
    with Daemon(folder, workers=2) as daemon:
        service = family.descendants()
        its_own = family.shared_memory(service)
        with _trainer(daemon.address) as trainer:
            trainer.answer()
            return _end(trainer, number, {process.pid for process in service}, its_own)


def _end_daemon(folder: Path, number: int) -> Outcome:
    with Daemon(folder, workers=2) as daemon, _trainer(daemon.address) as trainer:
        trainer.answer()
        return _end(daemon, number, spared_pids={trainer.process.pid}, spared_memory=set())


def _trainer(source: str, **options: int) -> Child:
    job = {"source": source, "options": OPTIONS | options, "batches": None}
    return Child("benchmarks.service.trainer", json.dumps(job))


def _end(victim: Child, number: int, spared_pids: set[int], spared_memory: set[int]) -> Outcome:
    def left() -> tuple[int, int]:
        """Memory counts wherever it is held, in a spared process too."""
        alive = family.descendants()
        return len({process.pid for process in alive} - spared_pids), len(family.shared_memory(alive) - spared_memory)

    if not all(before := left()):
        return math.inf, "there was no process or no shared memory to watch"
    # A terminal sends Ctrl-C to the whole process group.
    (os.killpg if number == signal.SIGINT else os.kill)(victim.process.pid, number)
    processes_gone = family.seconds_until(lambda: not left()[0], PATIENCE_SECONDS)
    if math.isinf(processes_gone):
        return math.inf, f"{left()[0]} of {before[0]} processes left after {PATIENCE_SECONDS} s"
    seconds = processes_gone + family.seconds_until(lambda: not any(left()), PATIENCE_SECONDS)
    if math.isinf(seconds):
        return seconds, f"processes gone in {processes_gone:.2f} s; {left()[1]} memfds held {PATIENCE_SECONDS} s later"
    if not spared_pids <= {process.pid for process in family.descendants()}:
        return math.inf, "another process ended with it"
    return seconds, "processes {}, memfds {}".format(*before)
