"""The time to the first batch, a worker's memory, and the CPU that an idle daemon uses."""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import cv2
import psutil

import feedline
from benchmarks.service import command, family, frames
from benchmarks.service.child import Child
from benchmarks.service.daemon import Daemon
from benchmarks.service.findings import Finding, spread

FILES = 4096
FIRST_TIME_SECONDS = 6
COMPILED_SECONDS = 2
WORKER_MEGABYTES = 250
# "None" cannot be exact: the supervisor looks at its workers once a second.
IDLE_PERCENT = 1
SETTLING_SECONDS = 2


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    print(frames.DESCRIPTION, flush=True)
    folder = scratch / "frames"
    paths = frames.make_frames(folder, FILES)
    yield from _first_batches(folder, scratch, args.runs)
    yield from _worker_memory(folder, paths[0], scratch)
    yield from _idle_use(folder, args.idle_seconds)


def _first_batches(folder: Path, scratch: Path, runs: int) -> Iterator[Finding]:
    first_time, compiled = [], []
    for run in range(runs):
        kernels = scratch / f"kernels-{run}"
        kernels.mkdir()
        first_time.append(_first_batch(folder, kernels))
        if not any(path.is_file() for path in kernels.rglob("*")):
            raise RuntimeError("No kernel was saved in NUMBA_CACHE_DIR, so that run may not have compiled any.")
        compiled.append(_first_batch(folder, kernels))
    for name, seconds, limit in (
        ("kernels compiled", compiled, COMPILED_SECONDS),
        ("the very first time", first_time, FIRST_TIME_SECONDS),
    ):
        yield Finding.at_most(f"import to first batch, {name}", median(seconds), limit, "s", spread(seconds))


def _first_batch(folder: Path, kernels: Path) -> float:
    job = json.dumps({"source": str(folder), "options": frames.OPTIONS | {"cache": 0}, "batches": 0})
    with Child("benchmarks.service.trainer", job, environment={"NUMBA_CACHE_DIR": str(kernels)}) as trainer:
        seconds = float(trainer.answer()["since_import"])
    family.kill_descendants()  # Ending workers would take cores from the next run.
    return seconds


def _worker_memory(folder: Path, frame: Path, scratch: Path) -> Iterator[Finding]:
    pngs = scratch / "pngs"
    pngs.mkdir()
    cv2.imwrite(str(pngs / "frame.png"), cv2.imread(str(frame)))
    with Daemon(folder, pngs, workers=1) as daemon:
        [worker] = daemon.workers()

        def finding(when: str) -> Finding:
            return Finding.at_most(f"RSS of a worker, {when}", worker.memory_info().rss / 1e6, WORKER_MEGABYTES, "MB")

        yield finding("ready")
        for dataset, when in ((folder.name, "after a JPEG"), (pngs.name, "after a PNG too")):
            # One image at a time, so that buffers add next to nothing.
            with feedline.connect(daemon.address, dataset, **frames.OPTIONS | {"batch_size": 1}) as stream:
                stream.peek()
            yield finding(when)


def _idle_use(folder: Path, seconds: float) -> Iterator[Finding]:
    with Daemon(folder, workers=2) as daemon:
        service = [psutil.Process(daemon.process.pid), *daemon.workers()]

        def cpu_seconds() -> float:
            return float(sum(times.user + times.system for times in map(psutil.Process.cpu_times, service)))

        def finding(when: str) -> Finding:
            time.sleep(SETTLING_SECONDS)  # Prefetching is work, and has to end first.
            before = cpu_seconds()
            time.sleep(seconds)
            percent = 100 * (cpu_seconds() - before) / seconds
            note = f"of one core over {seconds:g} s, daemon and two workers"
            return Finding.at_most(f"idle CPU, {when}", percent, IDLE_PERCENT, "%", note)

        yield finding("no trainer")
        with feedline.connect(daemon.address, **frames.OPTIONS) as stream:
            batches = iter(stream)
            next(batches)
            yield finding("a paused trainer")
            next(batches)


if __name__ == "__main__":
    parser = command.parser_for("startup", __doc__)
    parser.add_argument("--runs", type=command.at_least(1), default=5, help="starts of each kind (default: 5)")
    parser.add_argument("--idle-seconds", type=command.at_least(5.0), default=20.0, help="watched (default: 20)")
    command.run(parser, measure)
