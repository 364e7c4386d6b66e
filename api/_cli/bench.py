"""`feedline bench`."""

import dataclasses
import itertools
import json
import time
from collections.abc import Callable
from typing import Any

import click

from feedline import _opening
from feedline._cli import display
from feedline._cli.flags import given, json_flag, pool_flags, spec_flags
from feedline.client.stream import Stream
from feedline.core import checks, machine
from feedline.core.errors import MixedSizes
from feedline.core.spec import Spec, spec_from
from feedline.core.table import Table
from feedline.worker.sizing import check_cache, pool_size

_ROUNDS = 2
_WORTH_CHANGING = 1.1


@click.command()
@click.argument("source")
@spec_flags("rank", "world_size", "to")
@pool_flags
@click.option("--seconds", type=float, default=2.0, show_default=True, help="How long to time each setting.")
@json_flag
def bench(
    source: str,
    workers: int | None,
    threads: int | None,
    cache: str | None,
    seconds: float,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure the rate on your own data, and find the best workers and threads.

    The batch size is 64 unless given. With --workers or --threads, only that setting is timed.
    """
    check_cache(cache)
    seconds = checks.checked("--seconds", seconds, checks.seconds)
    spec = spec_from({"batch_size": 64} | given(flags))
    pools = [pool_size(workers, threads, fewest=1)]
    if workers is None and threads is None:
        cpus = machine.usable_cpus()
        # Fewer processes take less memory, and more threads than CPUs hide a slow disk.
        pools = list(dict.fromkeys([*pools, pool_size(None, min(cpus, 4)), (pools[0][0], 4 * pools[0][1])]))
    table = display.indexed(source)
    try:
        rates = _compare(table, spec, pools, seconds)
    except MixedSizes:
        click.echo("The images differ in size, so they are timed with --size 224x224.", err=True)
        spec = dataclasses.replace(spec, size=(224, 224))
        rates = _compare(table, spec, pools, seconds)
    best = max(pools, key=lambda pool: rates[pool] * (_WORTH_CHANGING if pool == pools[0] else 1))
    if as_json:
        runs = [{"workers": w, "threads": t, "samples_per_second": round(rates[w, t], 1)} for w, t in pools]
        click.echo(json.dumps({"samples": len(table), "runs": runs, "best": runs[pools.index(best)]}, indent=2))
        return
    display.print_table(
        ["workers", "threads", "images/s", "ms a batch"],
        [(*pool, round(rates[pool]), f"{1000 * min(spec.batch_size, len(table)) / rates[pool]:.1f}") for pool in pools],
    )
    setting = f"workers={best[0]}, threads={best[1]}"
    advice = "" if len(pools) == 1 else " That is the default." if best == pools[0] else " Pass these to load()."
    click.echo(f"\n{rates[best]:,.0f} images/s on {len(table):,} files with {setting}.{advice}")


def _compare(table: Table, spec: Spec, pools: list[tuple[int, int]], seconds: float) -> dict[tuple[int, int], float]:
    """The settings take turns, so that the first does not pay alone for warming the disk's cache."""
    rates = dict.fromkeys(pools, 0.0)
    turns = pools * _ROUNDS if len(pools) > 1 else pools
    each = seconds * len(pools) / len(turns)
    with display.progress() as bars:
        bar = bars.add_task("Timing", total=len(turns), note="")
        for turn, pool in enumerate(turns):

            def show(share: float, rate: float, turn: int = turn) -> None:
                bars.update(bar, completed=turn + share, note=f"{rate:,.0f} images/s")

            with Stream(_opening.private_feed(table, spec, *pool)) as stream:
                rates[pool] = max(rates[pool], _rate(stream, pool[0], each, show))
    return rates


def _rate(stream: Stream, workers: int, seconds: float, show: Callable[[float, float], None]) -> float:
    batches = (batch for _ in itertools.count() for batch in stream)
    for _ in range(3 * workers):  # Until every worker is running and has its buffers.
        next(batches)
    started, samples = time.perf_counter(), 0
    for count in itertools.count(1):
        samples += len(next(batches)["index"])
        elapsed = time.perf_counter() - started
        # Workers tend to finish together, so only a whole number of rounds gives a fair rate.
        if count % workers == 0:
            if elapsed >= seconds:
                break
            show(elapsed / seconds, samples / elapsed)
    return samples / elapsed
