"""`feedline bench`."""

import dataclasses
import json
import math
from typing import Any

import click
import numpy as np

from feedline.cli import dataset_objects, display, timing
from feedline.cli.flags import cache_dir_flag, given, json_flag, pool_flags, source_flags, spec_flags
from feedline.client.cache_report import size_option
from feedline.core import checks
from feedline.core.catalog import Catalog
from feedline.core.errors import MixedSizes, shown_bytes
from feedline.core.spec import Spec, spec_from
from feedline.formats import objects
from feedline.formats.options import SourceOptions
from feedline.pipeline.datasets import Dataset, StreamData
from feedline.sampling.group_shuffle import group_numbers
from feedline.system import machine
from feedline.worker.cache.budget import cache_budget, cache_folder, disk_budget
from feedline.worker.sizing import pool_size

_MIN_SPEEDUP = 1.1
_GROUPS_IN_A_WINDOW, _SMALLEST_WINDOW, _FEWEST_WINDOWS = 8, 256, 2


@click.command()
@click.argument("source")
@spec_flags("rank", "world_size", "to")
@source_flags
@pool_flags
@cache_dir_flag
@click.option("--seconds", type=float, default=2.0, show_default=True, help="How long to time each setting.")
@json_flag
def bench(
    source: str,
    source_options: SourceOptions,
    workers: int | None,
    threads: int | None,
    cache: str | None,
    cache_dir: str | None,
    seconds: float,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure the rate on your own data, and recommend settings.

    The batch size is 64 unless given, or 8 for clips. With --workers or --threads, no others are tried.
    """
    folder = cache_folder(cache_dir, [source])
    budget = disk_budget(cache, folder) if folder else cache_budget(cache)
    seconds = checks.checked("--seconds", seconds, checks.seconds)
    spec = spec_from({"batch_size": 64} | (chosen := given(flags)))
    pools = [pool_size(workers, threads, fewest=1)]
    if objects.is_a_factory(source):
        dataset_objects.bench(source, spec, pool_size(workers, 1, fewest=1)[0], seconds, as_json)
        return
    if workers is None and threads is None:
        # Fewer processes take less memory, and more threads than CPUs hide a slow disk.
        others = pool_size(None, min(machine.usable_cpus(), 4)), (pools[0][0], 4 * pools[0][1])
        pools = list(dict.fromkeys([*pools, *others]))
    table = display.indexed(source, source_options)
    has_videos = any(files.is_of_videos for files in table.images.values())
    has_groups = has_videos or any(files.has_sequences for files in table.images.values())
    if has_videos and "batch_size" not in chosen:
        spec = dataclasses.replace(spec, batch_size=8)
    try:
        runs = timing.first_epochs(table, spec, pools, seconds)
    except MixedSizes:
        click.echo("The images differ in size, so they are timed with --size 224x224.", err=True)
        spec = dataclasses.replace(spec, size=(224, 224))
        runs = timing.first_epochs(table, spec, pools, seconds)
    best = max(runs, key=lambda run: run.samples_per_second * (_MIN_SPEEDUP if run is runs[0] else 1))
    cached, needed = timing.cached_epochs(table, spec, (best.workers, best.threads), seconds, budget, folder)
    advice = [f"Use workers={best.workers}, threads={best.threads}" + (", the default." if best is runs[0] else ".")]
    advice = advice[: len(runs) - 1] + _cache_advice(needed, budget, folder)
    if has_groups:
        advice += [] if has_videos else _group_advice(table, spec, best, needed, budget, seconds)
    else:
        advice += _size_advice(table, spec, best, seconds)
    if as_json:
        report = {"samples": len(table), "runs": runs, "best": best, "cached": cached, "cache_bytes_needed": needed}
        click.echo(json.dumps(report | {"advice": advice}, indent=2, default=vars))
        return
    unit, counted = ("samples", "samples") if has_groups or table.recording else ("images", "files")
    lines = [("uncached" if has_groups else "first", run) for run in runs] + ([("cached", cached)] if cached else [])
    display.print_table(
        ["epoch", "workers", "threads", f"{unit}/s", "limit"],
        [(name, run.workers, run.threads, round(run.samples_per_second), run.bottleneck or "") for name, run in lines],
    )
    when = "without a cache" if has_groups else "in a first epoch"
    click.echo(f"\n{best.samples_per_second:,.0f} {unit}/s on {len(table):,} {counted} {when}. {best.diagnosis}")
    click.echo("\n".join(advice))


def _cache_advice(needed: int | None, budget: int, cache_dir: str) -> list[str]:
    advice = []
    if needed is None:
        advice.append("Nothing was cached. With a cache, epochs after the first need no decoding.")
    elif needed <= budget:
        advice.append(f"The dataset fits the cache: it takes about {shown_bytes(needed)} of {shown_bytes(budget)}.")
    else:
        more = (
            f' Use cache="{size_option(needed)}" to fit it all.'
            if cache_dir or needed < machine.available_memory()
            else ""
        )
        share = f"{budget / needed:.0%} of the {shown_bytes(needed)} needed"
        advice.append(f"The cache of {shown_bytes(budget)} holds about {share}.{more}")
    if needed and not cache_dir:
        then = "Later runs would then decode nothing" if needed <= budget else "Each image would then be decoded once"
        advice.append(f'To keep it on a fast local disk, use cache_dir with cache="{size_option(needed)}". {then}.')
    return advice


def _size_advice(table: Catalog, spec: Spec, best: timing.Run, seconds: float) -> list[str]:
    if not (sides := spec.size or spec.buckets) or spec.max_side is not None:
        return []
    side = 100 * -(-2 * int(np.max(sides)) // 100)
    gain = _gain(table, dataclasses.replace(spec, max_side=side), best, seconds)
    return (
        [f"Use max_side={side} if slightly different pixels will do: it is {gain:.1f} times as fast."] if gain else []
    )


def _group_advice(
    table: Catalog, spec: Spec, best: timing.Run, needed: int | None, budget: int, seconds: float
) -> list[str]:
    """Tries `shuffle_window` on robot data that the cache cannot hold."""
    if (needed is not None and needed <= budget) or spec.shuffle_window or not spec.shuffle:
        return []
    rows = np.arange(len(table))
    cameras = [files for files in StreamData(Dataset("", table), spec).files if files.has_sequences]
    if not cameras:
        return []
    longest = max(len(rows) / len(np.unique(group_numbers(files, rows))) for files in cameras)
    window = max(_SMALLEST_WINDOW, 2 ** math.ceil(math.log2(_GROUPS_IN_A_WINDOW * longest)))
    if window * _FEWEST_WINDOWS > len(rows):  # The window's frames take memory too, so a cache would be better.
        return []
    gain = _gain(table, dataclasses.replace(spec, shuffle_window=window), best, seconds)
    sentence = f"Use shuffle_window={window} if a less even shuffle will do: it is {gain:.1f} times as fast uncached."
    return [sentence] if gain else []


def _gain(table: Catalog, spec: Spec, best: timing.Run, seconds: float) -> float:
    """How many times as fast another spec is, or 0 if that is not worth a change."""
    [run] = timing.first_epochs(table, spec, [(best.workers, best.threads)], seconds)
    gain = run.samples_per_second / best.samples_per_second
    return gain if gain > _MIN_SPEEDUP**2 else 0
