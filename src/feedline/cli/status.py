"""`feedline status`."""

import contextlib
import json
import time
from typing import Any

import click

from feedline.cli.display import print_table
from feedline.cli.flags import json_flag, key_flag
from feedline.client.status import fetch_status
from feedline.core.errors import shown, shown_bytes
from feedline.protocol import addresses, keys
from feedline.system import machine


@click.command()
@click.argument("address", required=False)
@key_flag
@json_flag
@click.option("--watch", is_flag=True, help="Show it again every second, until Ctrl-C. JSON is then one line each.")
@click.option("--here", is_flag=True, help="Exit with 1 unless this host has a worker in it: a health check.")
def status(address: str | None, key: str | None, as_json: bool, watch: bool, here: bool) -> None:
    """Show a daemon's datasets, workers, cache and clients, and what limits each client."""
    address = addresses.checked_address(address)
    own = keys.given(key, address, *keys.ROLES)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            report = fetch_status(address, key=own)
            if as_json:
                click.echo(json.dumps(report, indent=None if watch else 2))
            else:
                if watch:
                    click.clear()
                _print(report)
            if here and not any(host["workers"] for host in report["hosts"] if host["place"] == machine.place()):
                click.echo("This host has no worker in the daemon.", err=True)
                raise SystemExit(1)
            if not watch:
                return
            time.sleep(1)


def _print(report: dict[str, Any]) -> None:
    click.echo(f"Daemon {report['pid']} at {report['address']}; {report['workers_lost']:,} workers lost so far")
    cache = report["cache"]
    held = f"{shown_bytes(cache['bytes'])} of {shown_bytes(cache['budget'])}, hit rate {cache['hit_rate']:.0%}"
    click.echo(f"Cache: {held if cache['budget'] else 'none'}\n")
    print_table(
        ["dataset", "samples", "classes"],
        [(shown(dataset["name"]), dataset["samples"], dataset["classes"]) for dataset in report["datasets"]],
    )
    click.echo()
    print_table(
        ["worker", "host", "threads", "tasks", "batches"],
        [
            (str(each["pid"]), each["host"], each["threads"], each["tasks"], each["batches"])
            for each in report["workers"]
        ],
    )
    for each in report["turned_away"]:
        click.echo(f"Turned away: {each['host']}. {each['reason']}")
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
    for number, client in enumerate(report["clients"], 1):
        each = 1e6 / max(1, client["samples"])
        stages = [f"{stage} {seconds * each:,.0f}" for stage, seconds in client["stage_seconds"].items() if seconds]
        click.echo(f"\nClient {number}, µs a sample: {', '.join(stages) or 'none yet'}\n{client['diagnosis']}")
