"""What the network costs: frames and encryption against shared memory, a slow host, and two hosts' caches."""

import argparse
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import feedline
from benchmarks.dataset import Folders, given_photos
from benchmarks.service import command
from benchmarks.service.child import Child
from benchmarks.service.daemon import Daemon
from benchmarks.service.findings import Finding
from benchmarks.workloads import WORKLOADS

FILES = 4096
TCP = ("--bind", "tcp://127.0.0.1:0")
PHOTO = {name: getattr(WORKLOADS["photo"], name) for name in ("batch_size", "size", "normalize", "layout")}
PAUSE = ("--transform", "pause=benchmarks.network:pause")


def pause(sample: dict[str, Any], _: object) -> dict[str, Any]:
    """Stands in for a host's CPU, so that one machine can play several."""
    time.sleep(float(os.environ["SECONDS_A_SAMPLE"]))
    return sample


def rate(stream: feedline.Stream, untimed: int, timed: int) -> float:
    """Samples a second, as the slope through the arrivals."""
    arrivals, total = [], 0
    for batch in itertools.islice((batch for _ in itertools.count() for batch in stream), untimed, untimed + timed):
        total += len(batch["index"])
        batch["image"][:, -1, -1, -1].sum()
        arrivals.append((time.perf_counter(), total))
    return statistics.linear_regression(*zip(*arrivals, strict=True)).slope


def alternated(ways: dict[str, Callable[[], float]], rounds: int) -> Iterator[tuple[str, float, str]]:
    """Each way but the first, with the median of its percentage of the first within a round, and a note."""
    rates: dict[str, list[float]] = {name: [] for name in ways}
    for number in range(rounds):
        for name in [*ways, *ways][number % len(ways) :][: len(ways)]:
            rates[name].append(ways[name]())
    base, *others = rates
    for name in others:
        shares = [100 * own / other for own, other in zip(rates[name], rates[base], strict=True)]
        own, other = statistics.median(rates[name]), statistics.median(rates[base])
        yield (
            name,
            statistics.median(shares),
            f"{own:,.0f} against {other:,.0f}/s; {min(shares):.0f}–{max(shares):.0f}%",
        )


def transports(photos: Path, scratch: Path, rounds: int) -> Iterator[Finding]:
    keys, workers = scratch / "keys", len(os.sched_getaffinity(0))
    subprocess.run([sys.executable, "-m", "feedline", "keys", keys], check=True, stdout=subprocess.DEVNULL)

    def epoch(daemon: Daemon, **options: Any) -> float:
        with feedline.connect(daemon.address, **PHOTO, **options) as stream:
            return rate(stream, 16, len(stream))

    with (
        Daemon(photos, workers=workers, flags=TCP) as plain,
        Daemon(photos, workers=workers, flags=(*TCP, "--key", keys)) as keyed,
    ):
        ways = {
            "shared memory": lambda: epoch(plain),
            "frames": lambda: epoch(plain, transport="frames"),
            "frames with CURVE": lambda: epoch(keyed, transport="frames", key=keys),
        }
        for (name, share, note), goal in zip(alternated(ways, rounds), (85, 70), strict=True):
            yield Finding.at_least(f"photo as {name}, against shared memory", share, goal, "%", note)


@contextlib.contextmanager
def host(daemon: Daemon, workers: int, *flags: object, seconds: float = 0) -> Iterator[None]:
    before, arguments = len(daemon.status()["workers"]), ("worker", daemon.address, "--workers", workers, *flags)
    with Child("feedline", *arguments, "--threads", 1, environment={"SECONDS_A_SAMPLE": str(seconds)}) as child:
        child.line()
        while len(daemon.status()["workers"]) < before + workers:
            time.sleep(0.1)
        yield


def slow_host(photos: Path, _: Path, rounds: int) -> Iterator[Finding]:
    with Daemon(photos, workers=0, flags=(*TCP, *PAUSE)) as daemon, host(daemon, 4, *PAUSE, seconds=0.005):

        def beside(slowness: int) -> float:
            with (
                host(daemon, 2, *PAUSE, seconds=0.005 * slowness) if slowness else contextlib.nullcontext(),
                feedline.connect(
                    daemon.address, batch_size=16, size=(8, 8), transform="pause", subset=(0, 0.1)
                ) as stream,
            ):
                return rate(stream, 100, 300)

        ways = {f"{times} times as slow": lambda times=times: beside(times) for times in (0, 2, 20)}
        for name, share, note in alternated(ways, min(rounds, 3)):
            yield Finding(f"4 workers and 2 that are {name}, against the 4", share, "%", note=note)


def two_caches(photos: Path, _: Path, __: int) -> Iterator[Finding]:
    cache = ("--cache", int(0.55 * FILES * 3 * 224 * 224))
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
            hits = 100 * (stream.stats()["cache_hits"] - before) / (3 * FILES)
        yield Finding(f"hits in two caches of 55% each, shuffle={shuffle}", hits, "%", note=f"{speed:,.0f} images/s")


PARTS = {"transports": transports, "slow-host": slow_host, "two-caches": two_caches}


def photo_folder(samples: str | None, scratch: Path) -> Path:
    given = given_photos(samples) if samples else None
    return Folders(scratch, {"photo": given}).get(WORKLOADS["photo"].camera, FILES)[0]


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    photos = photo_folder(args.photo, scratch)
    for name in [args.only] if args.only else PARTS:
        yield from PARTS[name](photos, scratch, args.rounds)


if __name__ == "__main__":
    parser = command.parser_for("network", __doc__)
    parser.add_argument("--photo", metavar="FOLDER", help="sample photos (default: made-up ones)")
    parser.add_argument("--rounds", type=command.at_least(1), default=7)
    parser.add_argument("--only", choices=list(PARTS), help="run one part (default: all)")
    command.run(parser, measure)
