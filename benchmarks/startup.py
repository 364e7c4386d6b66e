"""What it costs to start: the time to the first batch, memory and idle CPU, on a small dataset and on huge ones."""

import contextlib
import math
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import cv2
import psutil

import feedline
from benchmarks.harness import COUNT, SECONDS, Figure, benchmark, median_seconds
from benchmarks.processes import TIMEOUT_SECONDS, Daemon, descendants, kill_descendants, start_trainer
from benchmarks.trainer import FILES_A_CLASS, imagenet_path
from benchmarks.workloads import WORKLOADS, make_dataset

DRIVE = WORKLOADS["drive"]
OPTIONS = DRIVE.stream_options()
# The longer list has this many paths to each file, through symbolic links, so that no two paths are the same.
PARTS = 10


@benchmark
@click.option("--files", type=click.IntRange(min=128), default=4096, help="Files in the dataset.")
@click.option("--runs", type=COUNT, default=5, help="Timed starts of each kind.")
@click.option("--compile/--no-compile", "compiles", default=True, help="Also time starts that compile the kernels.")
@click.option("--idle-seconds", type=SECONDS, default=20.0, help="How long an idle daemon is watched.")
def startup(scratch: Path, files: int, runs: int, compiles: bool, idle_seconds: float) -> Iterator[Figure]:
    """Measures the time from `import` to the first batch, a worker's memory, and the CPU use of an idle daemon."""
    folder = make_dataset(scratch / "frames", DRIVE.camera, files)
    yield from _worker_memory(folder, scratch / "pngs")
    yield from _idle_use(folder, idle_seconds)
    job, cold, warm = {"source": str(folder), "options": OPTIONS | {"cache": 0}}, [], []
    for run in range(runs):
        environment = {}
        if compiles:
            (kernels := scratch / f"kernels-{run}").mkdir()
            environment = {"NUMBA_CACHE_DIR": str(kernels)}
            cold.append(_first_batch(job, files, environment)["since_import"])
            if not any(path.is_file() for path in kernels.rglob("*")):
                raise RuntimeError("No kernel was saved in NUMBA_CACHE_DIR, so that run may not have compiled any.")
        warm.append(_first_batch(job, files, environment)["since_import"])
    yield median_seconds("import to first batch", warm)
    if compiles:
        yield median_seconds("import to first batch, compiling the kernels", cold)


@benchmark
@click.option("--files", type=COUNT, default=1_000_000, help="Files in the folder and in the shorter list.")
@click.option("--runs", type=COUNT, default=3, help="Timed starts of each kind.")
@click.option("--batches", type=COUNT, default=100, help="Batches over which memory is watched.")
@click.option("--only", type=click.Choice(["folder", "list"]), help="Measure one kind of source.")
def scale(scratch: Path, files: int, runs: int, batches: int, only: str | None) -> Iterator[Figure]:
    """Measures the time to the first batch and the peak memory of all processes, with two workers and no cache."""
    frames, root = make_dataset(scratch / "frames", DRIVE.camera, 64), scratch / "dataset"
    _write_tree(root, sorted(frames.iterdir()), files)
    options = {"options": OPTIONS | {"workers": 2, "cache": 0}}
    _first_batch(options | {"source": str(frames)}, 64)  # The kernels may have to be compiled.
    for kind, rows, source in (
        ("folder", files, {"source": str(root / "part-0")}),
        ("list", files, {"source": str(root), "parts": 1, "files": files}),
        ("list", PARTS * files, {"source": str(root), "parts": PARTS, "files": files}),
    ):
        if only in (None, kind):
            seconds = [_first_batch(options | source, rows)["since_call"] for _ in range(runs)]
            yield median_seconds(f"{kind} of {rows:,}, first batch", seconds)
            yield Figure(f"{kind} of {rows:,}, peak PSS", _peak_megabytes(options | source, batches), "MB")


def _first_batch(job: dict[str, Any], rows: int, environment: dict[str, str] | None = None) -> dict[str, float]:
    with start_trainer(environment, batches=0, **job) as trainer:
        report = trainer.read_json()
    kill_descendants()  # Workers that are still ending would take cores from the next run.
    if report["batches"] != (expected := math.ceil(rows / DRIVE.batch_size)):
        raise RuntimeError(f"An epoch of {rows:,} rows has {report['batches']:,} batches, not {expected:,}.")
    return report


def _peak_megabytes(job: dict[str, Any], batches: int) -> float:
    """Uses a run of its own, because reading PSS walks the page tables and would slow a timed one."""
    peak, deadline = 0.0, time.monotonic() + TIMEOUT_SECONDS
    with start_trainer(batches=batches, **job) as trainer:
        while not trainer.has_output(0.05) and time.monotonic() < deadline:
            peak = max(peak, _pss_megabytes())
        trainer.read_json()
        peak = max(peak, _pss_megabytes())
    kill_descendants()
    return peak


def _pss_megabytes() -> float:
    """The memory of all child processes. PSS divides a shared page among its users, so the sum counts it once."""
    total = 0
    for process in descendants():
        # A process that is ending refuses access to its entries in /proc.
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            total += process.memory_full_info().pss
    return total / 1e6


def _write_tree(root: Path, images: list[Path], files: int) -> None:
    """Makes `files` readable paths under `part-0` that take little disk. The other parts are symbolic links to it.

    Each class is one copy of an image and hard links to that, because file systems limit the links to one file.
    """
    for label, start in enumerate(range(0, files, FILES_A_CLASS)):
        copy, *links = (root / "part-0" / imagenet_path(row) for row in range(start, min(start + FILES_A_CLASS, files)))
        copy.parent.mkdir(parents=True)
        shutil.copyfile(images[label % len(images)], copy)
        for link in links:
            os.link(copy, link)
    for part in range(1, PARTS):
        (root / f"part-{part}").symlink_to("part-0")
    os.sync()  # Otherwise the kernel writes the folders out during a measurement.


def _worker_memory(folder: Path, pngs: Path) -> Iterator[Figure]:
    pngs.mkdir()
    cv2.imwrite(str(pngs / "frame.png"), cv2.imread(str(min(folder.iterdir()))))
    with Daemon(folder, pngs, workers=1) as daemon:
        [worker] = daemon.workers()
        yield Figure("RSS of a worker, ready", worker.memory_info().rss / 1e6, "MB")
        for dataset, when in ((folder.name, "after a JPEG"), (pngs.name, "after a PNG too")):
            # With one image in a batch, buffers add next to nothing.
            with feedline.connect(daemon.address, dataset, **OPTIONS | {"batch_size": 1}) as stream:
                stream.peek()
            yield Figure(f"RSS of a worker, {when}", worker.memory_info().rss / 1e6, "MB")


def _idle_use(folder: Path, seconds: float) -> Iterator[Figure]:
    with Daemon(folder, workers=2) as daemon:
        service = [psutil.Process(daemon.process.pid), *daemon.workers()]

        def cpu_seconds() -> float:
            return float(sum(times.user + times.system for times in map(psutil.Process.cpu_times, service)))

        def watch(when: str) -> Figure:
            time.sleep(min(2, seconds))  # Prefetching is work, and has to end first.
            before = cpu_seconds()
            time.sleep(seconds)
            percent = 100 * (cpu_seconds() - before) / seconds
            note = f"of one core over {seconds:g} s, daemon and two workers"
            return Figure(f"idle CPU, {when}", percent, "%", note)

        yield watch("no trainer")
        with feedline.connect(daemon.address, **OPTIONS) as stream:
            batches = iter(stream)
            next(batches)
            yield watch("a paused trainer")
            next(batches)
