"""`feedline check`."""

import json

import click

from feedline.cli import dataset_objects, display, finding, summary
from feedline.cli.flags import json_flag, source_flags
from feedline.core import checks
from feedline.formats import objects
from feedline.formats.options import SourceOptions
from feedline.system import machine


@click.command()
@click.argument("source")
@click.option("--workers", type=int, metavar="N", help="Processes. By default, one for each CPU.")
@click.option(
    "--timeout",
    type=float,
    default=60.0,
    show_default=True,
    help="Seconds that one file, or a stretch of a video, may take.",
)
@source_flags
@json_flag
def check(source: str, source_options: SourceOptions, workers: int | None, timeout: float, as_json: bool) -> None:
    """Summarize a source, decode all its frames, and list the bad and the suspect ones. Exits with 1 if any is bad."""
    from feedline.cli.findings import inspected

    workers = checks.checked("--workers", workers, checks.optional(checks.whole(1, 1024))) or machine.usable_cpus()
    timeout = checks.checked("--timeout", timeout, checks.seconds)
    if objects.is_a_factory(source):
        dataset_objects.check(source, workers, timeout, as_json)
        return
    catalog, account = display.accounted_for(source, source_options)
    if not as_json:  # These come first, since decoding may take long.
        for line in summary.account_lines(account):
            click.echo(line)
    findings, notes, sizes, lengths = inspected(catalog, workers, timeout)
    findings = finding.with_faults(findings, account.faults)
    groups = {kind: [each for each in findings if each.kind == kind] for kind in ("bad", "suspect")}
    facts = summary.facts(catalog, account, sizes, lengths)
    if as_json:
        listed = {kind: [each.as_json() for each in group] for kind, group in groups.items()}
        click.echo(json.dumps(facts | listed | {"not_pictures": notes}, indent=2))
    else:
        click.echo("\n".join([*summary.lines(facts), *notes, *finding.lines(findings)]))
        bad, suspect = map(finding.count, groups.values())
        click.echo(f"{len(catalog):,} samples: {bad:,} bad, {suspect:,} suspect.")
    if groups["bad"]:
        raise click.exceptions.Exit(1)
