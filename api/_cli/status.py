"""`feedline status`."""

import json

import click

from feedline._cli.display import print_table
from feedline._cli.flags import json_flag
from feedline.client.status import fetch_status
from feedline.core import addresses
from feedline.core.errors import shown


@click.command()
@click.argument("address", required=False)
@json_flag
def status(address: str | None, as_json: bool) -> None:
    """Show a daemon's datasets, workers and clients."""
    report = fetch_status(addresses.checked_address(address))
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(f"Daemon {report['pid']} at {report['address']}; {report['workers_lost']:,} workers lost so far\n")
    print_table(
        ["dataset", "samples", "classes"],
        [(shown(dataset["name"]), dataset["samples"], dataset["classes"]) for dataset in report["datasets"]],
    )
    click.echo()
    print_table(
        ["worker", "threads", "tasks", "batches"],
        [(str(each["pid"]), each["threads"], each["tasks"], each["batches"]) for each in report["workers"]],
    )
    click.echo()
    if not report["clients"]:
        click.echo("No clients.")
        return
    print_table(
        ["client of", "rank", "batch size", "batches", "samples/s", "pending", "idle"],
        [
            (
                shown(client["dataset"]),
                f"{client['rank']} of {client['world_size']}",
                client["batch_size"],
                client["batches"],
                round(client["samples_per_second"]),
                client["pending"],
                f"{client['idle_seconds']:.0f} s",
            )
            for client in report["clients"]
        ],
    )
