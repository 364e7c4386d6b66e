"""How long a fault keeps a trainer waiting, and how soon nothing is left of a trainer or a daemon that ends.

These are only the timings. tests/faults checks that no fault loses, repeats or changes a sample.
"""

import contextlib
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import click
import psutil

import feedline
from benchmarks.harness import Figure, benchmark, endless
from benchmarks.processes import Daemon, descendants, kill_descendants, seconds_until, start_trainer
from benchmarks.workloads import WORKLOADS, make_dataset

OPTIONS = WORKLOADS["drive"].stream_options()
EPOCHS = 3
SIGNALS = {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM, "kill -9": signal.SIGKILL}


@dataclass
class Service:
    """What a fault may harm. The workers are looked up beforehand, as that takes time."""

    folder: Path
    daemon: Daemon
    workers: list[psutil.Process]
    cleanup: contextlib.ExitStack


def kill_worker(service: Service) -> None:
    service.workers[0].kill()


def stop_worker(service: Service) -> None:
    service.workers[0].suspend()


def block_one_read(service: Service) -> None:
    """Swaps a file for a pipe that stays open and silent, and back again once a worker has opened it."""
    path = min(service.folder.iterdir())
    original, pipe = service.folder.with_suffix(".original"), service.folder.with_suffix(".pipe")
    os.link(path, original)
    os.mkfifo(pipe)
    pipe.replace(path)
    over = threading.Event()

    def restore() -> None:
        writer = None
        while writer is None and not over.wait(0.005):
            with contextlib.suppress(OSError):  # There is no reader yet.
                writer = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        original.replace(path)
        over.wait()
        if writer is not None:
            os.close(writer)

    restorer = threading.Thread(target=restore)
    restorer.start()
    service.cleanup.callback(restorer.join)
    service.cleanup.callback(over.set)


def restart_daemon(service: Service) -> None:
    service.daemon.process.kill()
    service.daemon.process.wait()
    # The new daemon is not waited for, because its start-up is part of the gap.
    service.cleanup.push(Daemon(service.folder, workers=len(service.workers)))


# Each fault, and the number of workers that it meets.
FAULTS: dict[str, tuple[Callable[[Service], None] | None, int]] = {
    "undisturbed": (None, 2),
    "kill-one-of-two": (kill_worker, 2),
    "kill-only-worker": (kill_worker, 1),
    "stop-one-of-two": (stop_worker, 2),
    "stop-only-worker": (stop_worker, 1),
    "block-read": (block_one_read, 2),
    "restart-daemon": (restart_daemon, 2),
}
ENDINGS = ("end-load-trainer", "end-connect-trainer", "end-daemon")


@benchmark
@click.option("--files", type=click.IntRange(min=192), default=2048, help="Files in the dataset.")
@click.option(
    "--only", type=click.Choice([*FAULTS, *ENDINGS]), multiple=True, help="Run this case. It can be repeated."
)
def recovery(scratch: Path, files: int, only: tuple[str, ...]) -> Iterator[Figure]:
    """Measures the longest gap between batches under each fault, and the time to clean up after each signal."""
    folder = make_dataset(scratch / "frames", WORKLOADS["drive"].camera, files)
    for name in only or (*FAULTS, *ENDINGS):
        if name in FAULTS:
            yield Figure(f"longest gap, {name}", _longest_gap(folder, *FAULTS[name]), "s")
            continue
        for how, number in SIGNALS.items():
            yield Figure(f"nothing left, {name} by {how}", _seconds_to_clean_up(folder, name, number), "s")
            kill_descendants()  # What one case leaves must not count against the next.


def _longest_gap(folder: Path, fault: Callable[[Service], None] | None, workers: int) -> float:
    with Daemon(folder, workers=workers) as daemon, contextlib.ExitStack() as cleanup:
        service, arrivals = Service(folder, daemon, daemon.workers(), cleanup), []
        with feedline.connect(daemon.address, **OPTIONS) as stream:
            for _ in itertools.islice(endless(stream), EPOCHS * len(stream)):
                arrivals.append(time.monotonic())
                if fault and len(arrivals) == len(stream) // 3:
                    fault(service)

        def is_replaced() -> bool:
            pids = {worker["pid"] for worker in daemon.status()["workers"]}
            return len(pids) == workers and pids != {worker.pid for worker in service.workers}

        if fault:
            # A fault that missed would otherwise give the best figure of all.
            seconds_until(is_replaced, "a worker has been replaced")
    return max(later - earlier for earlier, later in itertools.pairwise(arrivals))


def _seconds_to_clean_up(folder: Path, ending: str, number: int) -> float:
    """Signals a trainer or a daemon at full speed, and times how long its processes and shared memory outlast that."""
    with contextlib.ExitStack() as stack:
        source, options = str(folder), OPTIONS | {"workers": 2, "cache": 0}
        if ending != "end-load-trainer":
            daemon = stack.enter_context(Daemon(folder, workers=2))
            source, options = daemon.address, OPTIONS
        spared_pids, spared_memory = _resources()
        victim = stack.enter_context(start_trainer(source=source, options=options, batches=None))
        victim.read_json()
        if ending == "end-daemon":
            victim, spared_pids, spared_memory = daemon, {victim.process.pid}, set()

        def left() -> tuple[set[int], set[int]]:
            """Shared memory counts wherever it is held, even in a process that is spared."""
            pids, memory = _resources()
            return pids - spared_pids, memory - spared_memory

        if not all(left()):
            raise RuntimeError("There is no process or no shared memory to watch.")
        # A terminal sends Ctrl-C to the whole process group.
        (os.killpg if number == signal.SIGINT else os.kill)(victim.process.pid, number)
        seconds = seconds_until(lambda: not any(left()), "the processes and their shared memory are gone")
        if not spared_pids <= _resources()[0]:
            raise RuntimeError("Another process ended too.")
        return seconds


def _resources() -> tuple[set[int], set[int]]:
    """The ids of all child processes, and the inodes of the memfd files that they have mapped or open."""
    processes, inodes = descendants(), set()
    for process in processes:
        # A process or a descriptor may go at any moment.
        with contextlib.suppress(OSError):
            maps = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
            inodes |= {int(line.split()[4]) for line in maps if " /memfd:" in line}
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if os.readlink(link).startswith("/memfd:"):
                        inodes.add(link.stat().st_ino)
    return {process.pid for process in processes}, inodes
