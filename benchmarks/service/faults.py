"""What a fault in mid-epoch costs a connected trainer, and whether it changes a byte."""

import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

import feedline
from benchmarks.service import digests, family
from benchmarks.service.daemon import Daemon
from benchmarks.service.findings import Finding
from benchmarks.service.frames import OPTIONS

EPOCHS = 3
FAULT_AT_BATCH = 10
TIMEOUT_SECONDS = 60


@dataclass
class Scene:
    """What a fault may harm. The workers are looked up beforehand, as that takes time."""

    folder: Path
    daemon: Daemon
    workers: list[psutil.Process]
    cleanup: contextlib.ExitStack


@dataclass
class Run:
    batches: list[dict[str, str]] = field(default_factory=list)
    longest_gap: float = 0.0
    problem: str = ""


def kill_worker(scene: Scene) -> None:
    scene.workers[0].kill()


def stop_worker(scene: Scene) -> None:
    scene.workers[0].suspend()


def block_one_read(scene: Scene) -> None:
    """Swaps a file for a pipe that stays open and silent, and back again once a worker has opened it."""
    path = min(scene.folder.iterdir())
    original, pipe = scene.folder.with_suffix(".original"), scene.folder.with_suffix(".pipe")
    os.link(path, original)
    os.mkfifo(pipe)
    pipe.replace(path)
    over = threading.Event()

    def mend() -> None:
        writer = None
        while writer is None and not over.wait(0.005):
            with contextlib.suppress(OSError):  # There is no reader yet.
                writer = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        original.replace(path)
        over.wait()
        if writer is not None:
            os.close(writer)

    mender = threading.Thread(target=mend)
    mender.start()
    scene.cleanup.callback(mender.join)
    scene.cleanup.callback(over.set)


def restart_daemon(scene: Scene) -> None:
    scene.daemon.process.kill()
    scene.daemon.process.wait()
    # Not entered, since a trainer would not wait for the word "ready" either.
    scene.cleanup.push(Daemon(scene.folder, workers=len(scene.workers)))


# The name, the fault, the number of workers and the seconds allowed.
FAULTS: list[tuple[str, Callable[[Scene], None], int, float]] = [
    ("one worker of two killed", kill_worker, 2, 5),
    ("the only worker killed", kill_worker, 1, 5),
    ("one worker of two stopped", stop_worker, 2, 15),
    ("the only worker stopped", stop_worker, 1, 15),
    ("a worker stuck on a read", block_one_read, 2, 15),
    ("the daemon killed and restarted", restart_daemon, 2, TIMEOUT_SECONDS),
]


def measure(folder: Path) -> Iterator[Finding]:
    undisturbed = _train(folder, None, 2)
    if undisturbed.problem:
        raise RuntimeError(f"The undisturbed run failed: {undisturbed.problem}")
    yield Finding("longest gap, undisturbed", undisturbed.longest_gap, "s")
    wrong = 0
    for name, fault, workers, limit in FAULTS:
        run = _train(folder, fault, workers)
        differing = sum(ours != theirs for ours, theirs in itertools.zip_longest(run.batches, undisturbed.batches))
        wrong += differing
        note = run.problem or (f"{differing} batches differ" if differing else "")
        yield Finding.at_most(f"longest gap, {name}", math.inf if run.problem else run.longest_gap, limit, "s", note)
    compared = len(FAULTS) * len(undisturbed.batches)
    yield Finding.at_most("batches unlike the undisturbed run's", wrong, 0, note=f"of {compared}")


def _train(folder: Path, fault: Callable[[Scene], None] | None, workers: int) -> Run:
    run = Run()
    with Daemon(folder, workers=workers) as daemon, contextlib.ExitStack() as cleanup:
        scene = Scene(folder, daemon, daemon.workers(), cleanup)
        arrivals = []
        try:
            with feedline.connect(daemon.address, timeout=TIMEOUT_SECONDS, **OPTIONS) as stream:
                for batch in itertools.chain.from_iterable(itertools.repeat(stream, EPOCHS)):
                    arrivals.append(time.monotonic())
                    run.batches.append(digests.of_batch(batch))
                    if fault and len(arrivals) == FAULT_AT_BATCH:
                        fault(scene)
        except feedline.FeedlineError as error:
            run.problem = str(error)
            return run
        run.longest_gap = max(later - earlier for earlier, later in itertools.pairwise(arrivals))

        def replaced() -> bool:
            pids = {worker["pid"] for worker in daemon.status()["workers"]}
            return len(pids) == workers and pids != {worker.pid for worker in scene.workers}

        # Also proves that the fault struck: one that missed would pass with the best figure of all.
        if fault and math.isinf(family.seconds_until(replaced, 20)):
            run.problem = "no worker was replaced"
    return run
