"""`feedline check`."""

import json
import os

import click

from feedline._cli import display
from feedline._cli.flags import json_flag
from feedline.core import checks, machine
from feedline.core.errors import shown


@click.command()
@click.argument("source")
@click.option("--workers", type=int, metavar="N", help="Processes. By default, one for each CPU.")
@click.option("--timeout", type=float, default=60.0, show_default=True, help="Seconds that one file may take.")
@json_flag
def check(source: str, workers: int | None, timeout: float, as_json: bool) -> None:
    """Decode every image, and list the bad and the suspect ones. Exits with 1 if any is bad."""
    from feedline.worker.inspection import inspect

    workers = checks.checked("--workers", workers, checks.optional(checks.whole(1, 1024))) or machine.usable_cpus()
    timeout = checks.checked("--timeout", timeout, checks.seconds)
    table = display.indexed(source)
    findings = []
    with display.progress() as bars:
        bar = bars.add_task("Decoding", total=len(table), note="")
        for count, found in inspect(table, workers, timeout):
            findings += found
            bars.update(bar, advance=count, note=f"{len(findings):,} bad or suspect")
    findings.sort()
    groups = {kind: [each for each in findings if each.kind == kind] for kind in ("bad", "suspect")}
    if as_json:
        listed = {
            kind: [{"index": row, "path": os.fsdecode(table.path(row)), "reason": why} for row, _, why in group]
            for kind, group in groups.items()
        }
        click.echo(json.dumps({"samples": len(table), **listed}, indent=2))
    else:
        for row, kind, why in findings:
            click.echo(f"{kind}: {shown(table.path(row))} {why}")
        click.echo(f"{len(table):,} samples: {len(groups['bad']):,} bad, {len(groups['suspect']):,} suspect.")
    if groups["bad"]:
        raise click.exceptions.Exit(1)
