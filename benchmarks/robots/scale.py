"""Robot datasets of many files: the time to open one, and the memory and descriptors of the workers."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import click
import psutil

import feedline
from benchmarks.harness import COUNT, Figure, benchmark, endless, median_seconds, usable_cores
from benchmarks.processes import Daemon, kill_descendants, start_trainer
from benchmarks.robots import episodes, sets
from benchmarks.robots.timing import BATCH_SIZE, SIDE

SHORT_EPISODE, FEW_FILES, EPISODE = 4, 100, 334
SMALL = episodes.H264._replace(height=96, width=96)


@benchmark
@click.option("--source", type=episodes.lerobot_folder, metavar="FOLDER", help="A LeRobot set to repeat, for opening.")
@click.option("--episodes", "count", type=COUNT, default=3000, help="Episodes in the set that is opened.")
@click.option("--files", type=COUNT, default=10_000, help="Videos in the larger set whose memory is watched.")
@click.option("--runs", type=COUNT, default=3, help="Timed starts of each kind.")
@click.option("--only", type=click.Choice(["opening", "memory"]), help="Measure one of the two.")
def robot_scale(
    scratch: Path, source: Path | None, count: int, files: int, runs: int, only: str | None
) -> Iterator[Figure]:
    """Measures the time to the first batch of a million frames, and the workers over an epoch of many videos."""
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    if only != "memory":
        folder = scratch / "originals"
        originals = episodes.recorded(folder, source) if source else episodes.made_up(folder, SMALL, EPISODE)
        _first_batch(sets.write(scratch / "warm-up", originals), scratch / "cache")  # This compiles the kernels.
        for version in ("v2.1", "v3.0"):
            yield from _opening(scratch / version, sets.repeated(originals, files=count), version, runs)
    if only != "opening":
        short = episodes.made_up(scratch / "short", SMALL, SHORT_EPISODE)
        for videos in (min(FEW_FILES, files // 2), files):
            root = sets.write(scratch / f"{videos}-videos", sets.repeated(short, files=videos))
            yield from _resources(root, f"{videos:,} videos", files * SHORT_EPISODE)


def _opening(folder: Path, chosen: list[episodes.Episode], version: str, runs: int) -> Iterator[Figure]:
    root = sets.write(folder, chosen, version, copy=os.link)
    os.sync()
    first, again = [], []
    for run in range(runs):
        cache = folder.with_name(f"cache-{version}-{run}")
        first.append(_first_batch(root, cache))
        again.append(_first_batch(root, cache))
    title = f"{version}, {sum(episode.length for episode in chosen):,} frames in {len(chosen):,} videos, first batch"
    yield median_seconds(title, first)
    yield median_seconds(f"{title} the next time", again)
    shutil.rmtree(root)


def _first_batch(root: Path, cache: Path) -> float:
    """`cache` is the folder in which Feedline keeps the indexes that it has made."""
    options = {"batch_size": BATCH_SIZE, "size": SIDE, "normalize": None, "cache": 0}
    with start_trainer({"XDG_CACHE_HOME": str(cache)}, source=str(root), options=options, batches=0) as trainer:
        seconds = trainer.read_json()["since_call"]
    kill_descendants()
    return seconds


def _resources(root: Path, title: str, samples: int) -> Iterator[Figure]:
    """Takes this many samples whatever the set's size, so that only the number of files differs."""
    memory = descriptors = 0
    with (
        Daemon(root, workers=usable_cores()) as daemon,
        feedline.connect(daemon.address, batch_size=BATCH_SIZE, normalize=None) as stream,
    ):
        workers = daemon.workers()
        for batch in endless(stream):
            memory = max(memory, *(worker.memory_info().rss for worker in workers))
            descriptors = max(descriptors, *(worker.num_fds() for worker in workers))
            if (samples := samples - len(batch["index"])) <= 0:
                break
        if daemon.workers() != workers:
            raise RuntimeError("A worker was replaced during the epoch.")
        yield Figure(f"{title}, a worker's peak RSS", memory / 1e6, "MB")
        yield Figure(f"{title}, a worker's most descriptors", descriptors, "open")
        yield Figure(f"{title}, the daemon's RSS", psutil.Process(daemon.process.pid).memory_info().rss / 1e6, "MB")
