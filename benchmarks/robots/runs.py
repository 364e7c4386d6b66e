"""Feedline's side of the comparison. Each run has a new daemon and a new seed, and this process is its trainer."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import feedline
from benchmarks.harness import endless
from benchmarks.processes import Daemon
from benchmarks.robots.timing import BATCH_SIZE, SIDE, Batch, Speed, Stopwatch, steady

SHUFFLE_WINDOW, SAMPLES_KEPT = 4096, 4


class Work(NamedTuple):
    root: Path
    warm_up: Path
    """Another set, which makes the workers import their decoders before anything is timed."""
    rows: int
    windows: dict[str, list[int]]
    workers: int
    seconds: float


class Runs:
    """Each measuring method returns the speeds of its cases by name."""

    def __init__(self, work: Work) -> None:
        self._work, self._seeds = work, itertools.count()
        self._cache_bytes = 2 * work.rows * SIDE * SIDE * 3 + 2**30
        self._on_disk = ("--cache-dir", work.root.with_name("cache"))
        self.kept: list[Batch] = []
        """A few samples from the last batch of every measurement."""

    def no_cache(self) -> dict[str, Speed]:
        with self._daemon(0) as connect, connect() as stream:
            return {"no cache": self._steady(stream, self._work.seconds)}

    def in_memory(self) -> dict[str, Speed]:
        with self._daemon(self._cache_bytes) as connect:
            watch = Stopwatch()
            with connect() as stream:
                first = self._epoch(stream, watch)
                return {"first epoch": first, "later epochs": self._steady(stream, self._work.seconds / 2)}

    def fill_cache_dir(self) -> None:
        with self._daemon(self._cache_bytes, *self._on_disk) as connect, connect() as stream:
            self._epoch(stream, Stopwatch())
        os.sync()  # Otherwise the kernel writes the cache out during a measurement.

    def from_cache_dir(self) -> dict[str, Speed]:
        with self._daemon(self._cache_bytes, *self._on_disk) as connect, connect() as stream:
            speed = self._epoch(stream, None)
            if (hits := stream.stats()["cache_hits"]) != self._work.rows:
                raise RuntimeError(f"Only {hits:,} of {self._work.rows:,} samples came from cache_dir.")
            return {"a later run from cache_dir": speed}

    def in_windows(self) -> dict[str, Speed]:
        with self._daemon(0) as connect:
            watch = Stopwatch()
            with connect(shuffle_window=SHUFFLE_WINDOW) as stream:
                return {"no cache with shuffle_window": self._epoch(stream, watch)}

    @contextlib.contextmanager
    def _daemon(self, cache: int, *flags: object) -> Iterator[Callable[..., feedline.Stream]]:
        work = self._work
        options = {"size": SIDE, "normalize": None, "layout": "CHW", "windows": work.windows or None}
        with Daemon(work.root, work.warm_up, workers=work.workers, cache=cache, flags=flags) as daemon:
            connect = functools.partial(feedline.connect, daemon.address, **options)
            with connect(work.warm_up.name, batch_size=1, subset=np.arange(2 * work.workers)) as stream:
                list(stream)
            yield functools.partial(connect, work.root.name, batch_size=BATCH_SIZE, seed=next(self._seeds))

    def _steady(self, stream: feedline.Stream, seconds: float) -> Speed:
        speed, batch = steady(endless(stream), self._work.workers, seconds)
        self._keep(batch)
        return speed

    def _epoch(self, stream: feedline.Stream, watch: Stopwatch | None) -> Speed:
        """Without a stopwatch that is running already, one starts after the batches that were made during start-up."""
        rows, early = [], min(2 * self._work.workers + 4, len(stream) // 2)
        for number, batch in enumerate(stream):
            rows.append(batch["index"].copy())
            if watch:
                watch.count(batch)
            elif number + 1 >= early:
                watch = Stopwatch()
        speed = watch.speed()
        if not np.array_equal(np.sort(np.concatenate(rows)), np.arange(self._work.rows)):
            raise RuntimeError("An epoch did not have every row once.")
        self._keep(batch)
        return speed

    def _keep(self, batch: Any) -> None:
        self.kept.append({key: np.array(values[:SAMPLES_KEPT]) for key, values in batch.items()})
