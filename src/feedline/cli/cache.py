"""`feedline cache`."""

import dataclasses
import json
import time
from typing import Any

import click

from feedline.cli import display, filling
from feedline.cli.flags import cache_dir_flag, given, json_flag, pool_flags, source_flags, spec_flags
from feedline.client.cache_report import cache_report
from feedline.client.stream import Stream
from feedline.core.errors import MixedSizes, OptionError, listed, shown, shown_bytes
from feedline.core.spec import spec_from
from feedline.formats import objects
from feedline.formats.options import SourceOptions
from feedline.service import opening
from feedline.worker.cache.budget import VARIABLE, cache_folder
from feedline.worker.cache.disk import listing

_NOT_FOR_FILLING = {"shuffle": False, "drop_last": False, "drop_last_steps": 0} | dict.fromkeys(
    ("weights", "shuffle_window", "pad_last", "batch_transform", "device", "dtype", "channels_last")
)
"""A run's options may include these. They change nothing that is cached, and could skip rows or need a GPU."""


@click.group()
def cache() -> None:
    """List, clear or fill the cache of decoded images in a folder."""


def _folder(cache_dir: str | None, *sources: str) -> str:
    if not (folder := cache_folder(cache_dir, sources)):
        raise OptionError(f"Name the cache's folder with --cache-dir, or set {VARIABLE}.")
    return folder


def _size_of(folder: str) -> int:
    return sum(part.bytes for part in listing.parts(folder))


@cache.command("list")
@cache_dir_flag
@json_flag
def list_parts(cache_dir: str | None, as_json: bool) -> None:
    """Show each part of the cache: one source, prepared in one way."""
    parts = listing.parts(folder := _folder(cache_dir))
    total = sum(part.bytes for part in parts)
    if as_json:
        click.echo(json.dumps({"bytes": total, "parts": list(map(dataclasses.asdict, parts))}, indent=2))
        return
    for part in parts:
        when = time.strftime("last used %Y-%m-%d %H:%M", time.localtime(part.last_used)) if part.last_used else "empty"
        click.echo(f"{part.id}  {shown_bytes(part.bytes)}, {'in use' if part.is_in_use else when}")
        click.echo(f"    {shown(part.source)}: {part.stages}")
    click.echo(f"{shown(folder)} holds {shown_bytes(total) if parts else 'no cache of yours'}.")


@cache.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@cache_dir_flag
def clear(ids: tuple[str, ...], cache_dir: str | None) -> None:
    """Delete the parts with these ids, or the whole cache. Runs that use them go on, and decode again."""
    folder = _folder(cache_dir)
    parts = {part.id: part for part in listing.parts(folder)}
    if unknown := [each for each in ids if each not in parts]:
        raise OptionError(f'{shown(folder)} has no part {listed(unknown)}. "feedline cache list" shows the ids.')
    listing.delete(folder, ids)
    click.echo(f"Freed {shown_bytes(sum(parts[each].bytes for each in set(ids) or parts))} in {shown(folder)}.")


@cache.command()
@click.argument("source")
@cache_dir_flag
@spec_flags("rank", "world_size", "to")
@source_flags
@pool_flags
def fill(
    source: str,
    cache_dir: str | None,
    source_options: SourceOptions,
    workers: int | None,
    threads: int | None,
    cache: str | None,
    **flags: Any,
) -> None:
    """Decode SOURCE into the cache. Give the options that the training runs will use, such as --size and --augment."""
    folder, spec = _folder(cache_dir, source), spec_from({"batch_size": 64} | given(flags | _NOT_FOR_FILLING))
    if objects.is_a_factory(source):
        raise OptionError("What a dataset object's own code returns is not cached. Name its files instead.")
    table, before = display.indexed(source, source_options), _size_of(folder)
    spec, samples = filling.planned(table, spec)
    prefetcher = opening.private_prefetcher(table, spec, workers, threads, cache, cache_dir=folder)
    with Stream(prefetcher) as stream, display.progress() as bars:
        if not prefetcher.cache.budget:
            raise OptionError("With --cache 0 there is nothing to fill. Give a size, or leave it out.")
        bar = bars.add_task("Filling the cache", total=len(stream), note="")
        try:
            for _ in stream:
                bars.update(bar, advance=1, note=shown_bytes(prefetcher.cache.used))
        except MixedSizes as error:
            error.add_note("Give the --size that the training runs will use.")
            raise
        stats = stream.stats()
        stats |= cache_report(prefetcher.cache, samples, stats["bottleneck"]) | {"samples": samples} if samples else {}
    total, budget = _size_of(folder), stats["cache_budget"]
    click.echo(f"Read {stats['samples']:,} samples, which added {shown_bytes(max(0, total - before))} to the cache.")
    click.echo(f"{shown(folder)} holds {shown_bytes(total)} of at most {shown_bytes(budget)}.")
    click.echo(stats["cache_advice"])
