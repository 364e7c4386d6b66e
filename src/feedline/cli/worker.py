"""`feedline worker`."""

import logging

import click

from feedline.cli import service
from feedline.cli.flags import cache_dir_flag, key_flag, pool_flags
from feedline.core import checks
from feedline.protocol import addresses, keys
from feedline.system import children
from feedline.worker.cache.budget import cache_folder
from feedline.worker.endpoints import Endpoints
from feedline.worker.sizing import PoolConfig, pool_size


@click.command()
@click.argument("address", required=False)
@pool_flags
@cache_dir_flag
@key_flag
@click.option(
    "--bind",
    metavar="HOST[:PORT]",
    help="Where trainers fetch pixels; each worker takes the next port. By default, any on the way to the daemon.",
)
@service.flags
@click.option("--timeout", type=float, metavar="S", help="To wait for the daemon. By default 30, and later 3600.")
def worker(
    address: str | None,
    workers: int | None,
    threads: int | None,
    cache: str | None,
    cache_dir: str | None,
    key: str | None,
    bind: str | None,
    advertise: str | None,
    named_transforms: tuple[str, ...],
    insecure: bool,
    timeout: float | None,
) -> None:
    """Work for the daemon at ADDRESS from this host, which must see the data at the same paths."""
    from feedline.worker.supervisor.membership import work_for

    children.fill_standard_descriptors()
    loader = addresses.checked_address(address)
    own = keys.given(key, loader, keys.WORKER)
    pool_config = PoolConfig.sized(
        pool_size(workers, threads, fewest=1),
        cache,
        service.transforms_file(named_transforms, {}),
        cache_dir=cache_folder(cache_dir),
    )
    timeout = checks.checked("--timeout", timeout, checks.optional(checks.seconds))

    def checked(default: Endpoints) -> Endpoints:
        endpoints = default.changed("--bind", bind, advertise, pool_config.workers)
        addresses.check_guarded(endpoints.bind, insecure or own is not None, "pixels", "this host's workers")
        return endpoints

    def endpoints() -> Endpoints:
        default = Endpoints.towards(loader, encrypt=own is not None)
        return checked(default).known_as(default)

    # Check the flags now, since there may be no route to the daemon yet.
    checked(Endpoints.beside(loader)).check_ports("--bind", pool_config.workers if bind else 0)
    service.start_log()
    children.prepare_for_workers()
    with children.until_signalled():
        joined = f"Working with {service.described(pool_config)}: joined {loader}"
        work_for(loader, own, endpoints, pool_config, lambda: click.echo(joined), timeout)
    logging.getLogger("feedline").info("Stopped.")
