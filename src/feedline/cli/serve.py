"""`feedline serve`."""

import logging
import os
import re

import click

from feedline import formats
from feedline.cli import display, service
from feedline.cli.flags import cache_dir_flag, key_flag, pool_flags, source_flags
from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError, shown
from feedline.formats import objects
from feedline.formats.options import SourceOptions
from feedline.protocol import addresses, keys
from feedline.system import children
from feedline.worker.cache.budget import cache_folder
from feedline.worker.endpoints import Endpoints
from feedline.worker.sizing import PoolConfig, pool_size
from feedline.worker.supervisor.ray.launcher import Cluster


@click.command()
@click.argument("named_sources", metavar="[NAME=]SOURCE...", nargs=-1, required=True)
@click.option("--bind", metavar="ADDRESS", help="tcp://HOST:PORT or ipc://PATH. By default, a private socket.")
@source_flags
@pool_flags
@cache_dir_flag
@key_flag
@click.option(
    "--worker-bind",
    metavar="HOST[:PORT]",
    help="Where trainers fetch this host's pixels; each worker takes the next port. By default, any beside --bind.",
)
@service.flags
@click.option("--ray", metavar="ADDRESS", help="Run the workers on each node of this Ray cluster, or of auto.")
@click.option("--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics over HTTP.")
def serve(
    named_sources: tuple[str, ...],
    bind: str | None,
    source_options: SourceOptions,
    workers: int | None,
    threads: int | None,
    cache: str | None,
    cache_dir: str | None,
    key: str | None,
    worker_bind: str | None,
    advertise: str | None,
    named_transforms: tuple[str, ...],
    insecure: bool,
    ray: str | None,
    metrics: str | None,
) -> None:
    """Serve folders, manifests, recordings, robot data, videos or shards to any number of trainers.

    A SOURCE may also be module:function, where the function returns an object with __len__ and __getitem__.
    """
    from feedline.service import daemon

    children.fill_standard_descriptors()
    by_name = _by_name(named_sources)
    folder = cache_folder(cache_dir, by_name.values())
    cluster = None if ray is None else Cluster.checked(ray, workers, threads, cache, folder)
    if cluster and (worker_bind or advertise):
        raise OptionError("With --ray, each node chooses its own address. Leave out --worker-bind and --advertise.")
    pool = (0, 1) if cluster else pool_size(workers, threads)
    factories = {name: source for name, source in by_name.items() if objects.is_a_factory(source)}
    transforms = service.transforms_file(named_transforms, factories)
    pool_config = PoolConfig.sized(pool, 0 if cluster else cache, transforms, cache_dir=folder)
    address = addresses.numeric(addresses.checked_address(bind, listening=True))
    own = keys.given(key, address, keys.LOADER)
    endpoints = Endpoints.beside(address, own is not None).changed(
        "--worker-bind", worker_bind, advertise, pool_config.workers
    )
    if metrics is not None:
        metrics = addresses.numeric(addresses.tcp_given("--metrics", metrics.removeprefix("http://"), "127.0.0.1"))
        if not (insecure or own or addresses.is_local(metrics)):
            raise OptionError(
                f"Whoever can reach {metrics} could read the metrics, which take no key. A daemon listens beyond "
                f"its host only with --key or --insecure; {keys.VARIABLE} counts only with a TCP address for --bind."
            )
    for each, what in ((address, "the data"), (endpoints.bind, "pixels")):
        addresses.check_guarded(each, insecure or own is not None, what)
    endpoints.check_ports("--worker-bind", pool_config.workers if worker_bind else 0)
    served: list[str] = []

    def index() -> dict[str, Catalog]:
        tables = {
            name: objects.read(objects.made_by(source))
            if name in factories
            else display.indexed(source, source_options)
            for name, source in by_name.items()
        }
        served.extend(f"{shown(name)} ({len(table):,} samples)" for name, table in tables.items())
        return tables

    def announce(bound: str) -> None:
        settings = f"Ray at {ray}" if cluster else service.described(pool_config)
        click.echo(f"Serving {', '.join(served)} with {settings}: ready at {bound}")

    service.start_log()
    daemon.run(daemon.Network(address, endpoints, own, cluster, metrics), index, pool_config, announce)
    logging.getLogger("feedline").info("Stopped.")


def _by_name(arguments: tuple[str, ...]) -> dict[str, str]:
    by_name: dict[str, str] = {}
    for argument in arguments:
        # A path may hold "=" itself, as in year=2024/.
        named = None if os.path.exists(argument) else re.fullmatch(r"([^/=]+)=(.+)", argument, re.DOTALL)
        name, source = named.groups() if named else (_default_name(argument), argument)
        if name in by_name:
            raise OptionError(
                f'Both {shown(by_name[name])} and {shown(source)} would be named "{shown(name)}". '
                "Give each a name of its own, as NAME=SOURCE."
            )
        by_name[name] = source
    return by_name


def _default_name(source: str) -> str:
    return source.rpartition(":")[2] if objects.is_a_factory(source) else formats.name_of(source)
