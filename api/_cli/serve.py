"""`feedline serve`."""

import dataclasses
import logging
import os
import re

import click

from feedline import sources
from feedline._cli import display
from feedline._cli.flags import format_flag, import_path, pool_flags
from feedline.core import addresses, children, transforms
from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError, shown, shown_bytes
from feedline.worker.cache.budget import cache_budget
from feedline.worker.sizing import Crew, pool_size


@click.command()
@click.argument("named_sources", metavar="[NAME=]SOURCE...", nargs=-1, required=True)
@click.option("--bind", metavar="ADDRESS", help="tcp://HOST:PORT or ipc://PATH. By default, a private socket.")
@format_flag
@pool_flags
@click.option(
    "--transform",
    "named_transforms",
    metavar="NAME=MODULE:FUNCTION",
    multiple=True,
    help="A transform that clients may name.",
)
@click.option("--insecure", is_flag=True, help="Listen beyond this host, where anyone can read the data.")
def serve(
    named_sources: tuple[str, ...],
    bind: str | None,
    format: str | None,
    workers: int | None,
    threads: int | None,
    cache: str | None,
    named_transforms: tuple[str, ...],
    insecure: bool,
) -> None:
    """Serve folders, manifests, recordings or shards to any number of trainers."""
    from feedline import _daemon

    children.fill_standard_descriptors()
    workers, threads = pool_size(workers, threads)
    crew = Crew(workers, threads, cache_budget(cache))
    functions = dict(map(_named_transform, named_transforms))
    if len(functions) < len(named_transforms):
        raise OptionError("Two transforms have the same name. Give each its own.")
    if functions:
        crew = dataclasses.replace(crew, transforms=transforms.parcel(functions))
    address = addresses.numeric(addresses.checked_address(bind, listening=True))
    if not (insecure or addresses.is_local(address)):
        raise OptionError(
            f"Whoever can reach {address} could read the data, with no key and no encryption. Bind to 127.0.0.1, "
            "or pass --insecure on a network that you trust."
        )
    by_name = _by_name(named_sources)
    served: list[str] = []

    def index() -> dict[str, Catalog]:
        tables = {name: display.indexed(source, format) for name, source in by_name.items()}
        served.extend(f"{shown(name)} ({len(table):,} samples)" for name, table in tables.items())
        return tables

    def announce(bound: str) -> None:
        settings = f"workers={workers}, threads={threads}, cache={shown_bytes(crew.cache)}"
        click.echo(f"Serving {', '.join(served)} with {settings}: ready at {bound}")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _daemon.run(address, index, crew, list(functions), announce)


def _named_transform(argument: str) -> tuple[str, str]:
    name, equals, path = argument.partition("=")
    if not (name and equals):
        raise OptionError(f"--transform takes NAME=module:function; got {argument!r}.")
    return name, import_path(path)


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
