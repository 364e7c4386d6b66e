"""What the network costs: frames and encryption against shared memory, a slow host, and two hosts' caches."""

import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import feedline
from benchmarks.harness import COUNT, Figure, alternate, benchmark, endless, shares_of_first, slope
from benchmarks.processes import Child, Daemon, seconds_until
from benchmarks.workloads import WORKLOADS, images_option, make_dataset

TCP = ("--bind", "tcp://127.0.0.1:0")
PHOTO = WORKLOADS["photo"].stream_options()
PAUSE = ("--transform", "pause=benchmarks.network:pause")
PARTS = ("transports", "slow-host", "two-caches")


@benchmark
@images_option("photo")
@click.option("--files", type=click.IntRange(min=128), default=4096, help="Copies to read.")
@click.option("--rounds", type=COUNT, default=7, help="Measurements of each case; at most 3 for slow-host.")
@click.option("--batches", type=click.IntRange(min=2), default=300, help="Timed in each measurement of slow-host.")
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Run this part. It can be repeated.")
def network(
    scratch: Path, photo: list[Path] | None, files: int, rounds: int, batches: int, only: tuple[str, ...]
) -> Iterator[Figure]:
    """Runs a daemon, worker hosts and a trainer on this machine, over loopback."""
    photos, parts = make_dataset(scratch / "photos", WORKLOADS["photo"].camera, files, photo), only or PARTS
    if "transports" in parts:
        yield from transports(photos, scratch / "keys", rounds)
    if "slow-host" in parts:
        yield from slow_host(photos, min(rounds, 3), batches)
    if "two-caches" in parts:
        yield from two_caches(photos, files)


def pause(sample: dict[str, Any], _: object) -> dict[str, Any]:
    """Stands in for a host's CPU, so that one machine can play several."""
    time.sleep(float(os.environ["SECONDS_A_SAMPLE"]))
    return sample


def rate(stream: feedline.Stream, untimed: int, timed: int) -> float:
    """Images a second over `timed` batches, which follow `untimed` ones."""
    arrivals, total = [], 0
    for batch in itertools.islice(endless(stream), untimed, untimed + timed):
        total += len(batch["index"])
        batch["image"][:, -1, -1, -1].sum()
        arrivals.append((time.perf_counter(), total))
    return slope(arrivals)


def transports(photos: Path, keys: Path, rounds: int) -> Iterator[Figure]:
    workers = len(os.sched_getaffinity(0))
    subprocess.run([sys.executable, "-m", "feedline", "keys", keys], check=True, stdout=subprocess.DEVNULL)

    def epoch(daemon: Daemon, **options: Any) -> float:
        with feedline.connect(daemon.address, **PHOTO, **options) as stream:
            return rate(stream, len(stream) // 4, len(stream))

    with (
        Daemon(photos, workers=workers, flags=TCP) as plain,
        Daemon(photos, workers=workers, flags=(*TCP, "--key", keys)) as keyed,
    ):
        cases = {
            "shared memory": lambda: epoch(plain),
            "frames": lambda: epoch(plain, transport="frames"),
            "frames with CURVE": lambda: epoch(keyed, transport="frames", key=keys),
        }
        yield from shares_of_first(alternate(cases, rounds))


@contextlib.contextmanager
def host(daemon: Daemon, workers: int, *flags: object, seconds: float = 0) -> Iterator[None]:
    """Runs `feedline worker`. Its `pause` transform takes `seconds` for each sample."""
    before, arguments = len(daemon.status()["workers"]), ("worker", daemon.address, "--workers", workers, *flags)
    with Child("feedline", *arguments, "--threads", 1, environment={"SECONDS_A_SAMPLE": str(seconds)}) as child:
        child.read_line()
        seconds_until(lambda: len(daemon.status()["workers"]) >= before + workers, "the host's workers have joined")
        yield


def slow_host(photos: Path, rounds: int, batches: int) -> Iterator[Figure]:
    with Daemon(photos, workers=0, flags=(*TCP, *PAUSE)) as daemon, host(daemon, 4, *PAUSE, seconds=0.005):

        def beside(slowness: int) -> float:
            with (
                host(daemon, 2, *PAUSE, seconds=0.005 * slowness) if slowness else contextlib.nullcontext(),
                feedline.connect(
                    daemon.address, batch_size=16, size=(8, 8), transform="pause", subset=(0, 0.1)
                ) as stream,
            ):
                return rate(stream, batches // 3, batches)

        slowness = {"four workers": 0, "two more that take twice as long": 2, "two more that take 20 times as long": 20}
        cases = {name: functools.partial(beside, times) for name, times in slowness.items()}
        yield from shares_of_first(alternate(cases, rounds))


def two_caches(photos: Path, files: int) -> Iterator[Figure]:
    cache = ("--cache", int(0.55 * files * 3 * 224 * 224))
    for shuffle in (False, True):
        with (
            Daemon(photos, workers=0, flags=TCP) as daemon,
            host(daemon, 1, *cache),
            host(daemon, 1, *cache),
            feedline.connect(daemon.address, shuffle=shuffle, **PHOTO) as stream,
        ):
            rate(stream, 0, len(stream))
            before = stream.stats()["cache_hits"]
            speed = statistics.median(rate(stream, 0, len(stream)) for _ in range(3))
            hits = 100 * (stream.stats()["cache_hits"] - before) / (3 * files)
        yield Figure(f"hits in two caches of 55% each, shuffle={shuffle}", hits, "%", f"{speed:,.0f} images/s")
