"""`feedline check` and `feedline bench` of a dataset object, which is given as module:function."""

import json
from typing import Any

import click

from feedline.cli import display, timing
from feedline.cli.flags import import_path
from feedline.client.plan import Plan
from feedline.client.stream import Stream
from feedline.core.spec import Spec
from feedline.formats import objects
from feedline.service import opening


def check(factory: str, workers: int, timeout: float, as_json: bool) -> None:
    dataset, bad = objects.made_by(import_path(factory)), dict[int, str]()
    spec = Spec(batch_size=1, shuffle=False, on_error="skip", max_errors=1.0, timeout=timeout)
    prefetcher = opening.private_prefetcher(dataset, spec, workers, 1, is_an_object=True)
    with Stream(prefetcher), display.progress() as bars:
        prefetcher.follow(Plan(len(dataset), spec).ranges(0, 0))
        bar = bars.add_task("Loading", total=len(dataset), note="")
        for _ in range(len(dataset)):
            bad |= {each.row: each.sentence for each in prefetcher.head().bad}
            prefetcher.take()
            bars.update(bar, advance=1, note=f"{len(bad):,} bad")
    if as_json:
        listed = [{"index": row, "reason": bad[row]} for row in sorted(bad)]
        click.echo(json.dumps({"samples": len(dataset), "bad": listed, "suspect": []}, indent=2))
    else:
        click.echo(
            "".join(f"bad: {bad[row]}\n" for row in sorted(bad)) + f"{len(dataset):,} samples: {len(bad):,} bad."
        )
    if bad:
        raise click.exceptions.Exit(1)


def bench(factory: str, spec: Spec, workers: int, seconds: float, as_json: bool) -> None:
    dataset: Any = objects.made_by(import_path(factory))
    with Stream(opening.private_prefetcher(dataset, spec, workers, 1, is_an_object=True)) as stream:
        run = timing.timed(stream, (workers, 1), seconds, lambda *_: None)
    if as_json:
        click.echo(json.dumps({"samples": len(dataset), "runs": [run], "best": run}, indent=2, default=vars))
    else:
        click.echo(f"{run.samples_per_second:,.0f} samples/s with {workers} workers. {run.diagnosis}")
