"""The measurements behind `feedline bench`."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np

from feedline.cli import display
from feedline.client.stream import Stream
from feedline.core.catalog import Catalog
from feedline.core.spec import Spec, overridden
from feedline.core.texts import Rows
from feedline.service import opening

Pool = tuple[int, int]
_ROUNDS = 2
_CACHED_SAMPLES, _CACHED_VIDEOS, _CLIPS_OF_A_VIDEO = 2048, 4, 32


@dataclasses.dataclass
class Run:
    workers: int
    threads: int
    samples_per_second: float
    bottleneck: str | None
    diagnosis: str


def first_epochs(table: Catalog, spec: Spec, pools: Sequence[Pool], seconds: float) -> list[Run]:
    """Times each pool without a cache, and returns its best round. Each round starts with other files, so that none
    warms the page cache for the next.
    """
    turns = [*pools] * (_ROUNDS if len(pools) > 1 else 1)
    runs: dict[Pool, list[Run]] = {pool: [] for pool in pools}
    with display.progress() as bars:
        bar = bars.add_task("Timing a first epoch", total=len(turns), note="")
        for turn, pool in enumerate(turns):

            def show(share: float, rate: float, turn: int = turn) -> None:
                bars.update(bar, completed=turn + share, note=f"{rate:,.0f} samples/s")

            with Stream(opening.private_prefetcher(table, spec, *pool, cache=0)) as stream:
                stream.set_epoch(int(time.time() * 1000))
                runs[pool].append(timed(stream, pool, seconds * len(pools) / len(turns), show))
    return [max(each, key=lambda run: run.samples_per_second) for each in runs.values()]


def cached_epochs(
    table: Catalog, spec: Spec, pool: Pool, seconds: float, budget: int, cache_dir: str
) -> tuple[Run | None, int | None]:
    """The rate on a sample of the files once it is cached, and the bytes that caching all of them would take."""
    if not budget:
        return None, None
    sample, rows = _sample_of(table, spec.batch_size)
    plain = dataclasses.replace(spec, drop_last=False, weights=None, drop_last_steps=0, shuffle_window=None)
    prefetcher = opening.private_prefetcher(
        sample, overridden(plain, {"subset": rows}), *pool, budget, cache_dir=cache_dir
    )
    with Stream(prefetcher) as stream, display.progress() as bars:
        bar = bars.add_task("Filling the cache", total=len(stream), note="")
        for _ in stream:
            bars.advance(bar)
        filled = stream.stats()
        bar = bars.add_task("Timing a cached epoch", total=1, note="")
        run = timed(stream, pool, seconds, lambda share, _: bars.update(bar, completed=share))
        hits = stream.stats()["cache_hits"] - filled["cache_hits"]
    samples = len(sample if rows is None else rows)
    return (run, (filled["cache_bytes_needed"] or 0) * len(table) // samples) if hits else (None, None)


def _sample_of(table: Catalog, batch_size: int) -> tuple[Catalog, Rows | None]:
    """Returns a part that is quick to cache, and any rows of it that an epoch should have."""
    count = min(len(table), max(_CACHED_SAMPLES, batch_size))
    if any(files.has_sequences for files in table.images.values()):  # Each scattered row would bring its whole group.
        return table.take(np.arange(count)), None
    if any(files.is_of_videos for files in table.images.values()):  # Random clips take many turns to cover a video.
        rows = np.linspace(0, len(table) - 1, min(count, _CACHED_VIDEOS), dtype=np.int64)
        return table.take(rows), np.arange(max(_CLIPS_OF_A_VIDEO * len(rows), batch_size)) % len(rows)
    return table.take(np.linspace(0, len(table) - 1, count, dtype=np.int64)), None


def timed(stream: Stream, pool: Pool, seconds: float, show: Callable[[float, float], None]) -> Run:
    batches, workers = (batch for _ in itertools.count() for batch in stream), pool[0]
    for _ in range(3 * workers):  # Warm up until every worker is running and has its buffers.
        next(batches)
    started, samples = time.perf_counter(), 0
    for count in itertools.count(1):
        batch = next(batches)  # A batch transform may drop "index", and a dataset object's tuples have none.
        samples += len(batch["index"]) if isinstance(batch, dict) and "index" in batch else stream.batch_size
        elapsed = time.perf_counter() - started
        # Workers tend to finish together, so only a whole number of rounds gives a fair rate.
        if count % workers == 0:
            if elapsed >= seconds:
                break
            show(elapsed / seconds, samples / elapsed)
    stats = stream.stats()
    return Run(*pool, round(samples / elapsed, 1), stats["bottleneck"], stats["diagnosis"])
