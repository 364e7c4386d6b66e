"""`feedline serve`."""

import logging
import os
import re

import click

from feedline import sources
from feedline._cli import display
from feedline._cli.flags import pool_flags
from feedline.core import addresses
from feedline.core.errors import OptionError, shown
from feedline.core.table import Table
from feedline.worker.sizing import check_cache, pool_size


@click.command()
@click.argument("named_sources", metavar="[NAME=]SOURCE...", nargs=-1, required=True)
@click.option("--bind", metavar="ADDRESS", help="tcp://HOST:PORT or ipc://PATH. By default, a private socket.")
@pool_flags
@click.option("--insecure", is_flag=True, help="Listen beyond this host, where anyone can read the data.")
def serve(
    named_sources: tuple[str, ...],
    bind: str | None,
    workers: int | None,
    threads: int | None,
    cache: str | None,
    insecure: bool,
) -> None:
    """Serve folders or globs of images to any number of trainers."""
    from feedline import _daemon

    check_cache(cache)
    workers, threads = pool_size(workers, threads)
    address = addresses.numeric(addresses.checked_address(bind, listening=True))
    if not (insecure or addresses.is_local(address)):
        raise OptionError(
            f"Whoever can reach {address} could read the data, with no key and no encryption. Bind to 127.0.0.1, "
            "or pass --insecure on a network that you trust."
        )
    by_name = _by_name(named_sources)
    served: list[str] = []

    def index() -> dict[str, Table]:
        tables = {name: display.indexed(source) for name, source in by_name.items()}
        served.extend(f"{shown(name)} ({len(table):,} samples)" for name, table in tables.items())
        return tables

    def announce(bound: str) -> None:
        click.echo(f"Serving {', '.join(served)} with workers={workers}, threads={threads}: ready at {bound}")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _daemon.run(address, index, workers, threads, announce)


def _by_name(arguments: tuple[str, ...]) -> dict[str, str]:
    by_name: dict[str, str] = {}
    for argument in arguments:
        # A path may hold "=" itself, as in year=2024/.
        named = None if os.path.exists(argument) else re.fullmatch(r"([^/=]+)=(.+)", argument, re.DOTALL)
        name, source = named.groups() if named else (sources.name_of(argument), argument)
        if name in by_name:
            raise OptionError(
                f'Both {shown(by_name[name])} and {shown(source)} would be named "{shown(name)}". '
                "Give each a name of its own, as NAME=SOURCE."
            )
        by_name[name] = source
    return by_name
