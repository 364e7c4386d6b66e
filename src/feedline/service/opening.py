"""The entry points `index`, `load` and `connect`. The last two differ only in how they find a daemon."""

import os
from typing import Unpack

from feedline import formats
from feedline.client.prefetcher import Prefetcher
from feedline.client.session import check_size
from feedline.client.stream import Stream
from feedline.core import checks
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError
from feedline.core.ops import Transform
from feedline.core.spec import Spec, functions_of
from feedline.core.table import Table
from feedline.protocol import addresses, keys
from feedline.service.keywords import Options, with_options
from feedline.service.private_daemon import PrivateDaemon
from feedline.service.ranks import Ranks
from feedline.system import launchers, machine
from feedline.worker.sizing import PoolConfig, pool_size
from feedline.worker.supervisor.ray.launcher import Cluster

_SECONDS_TO_FIND_A_DAEMON = 5.0
_SECONDS_TO_START_A_DAEMON = 60.0


def index(source: formats.Source, *, format: str | None = None) -> Table:
    """Lists a source's samples and columns, to filter or change before `load`. It opens no image."""
    return Table(formats.index(source, format))


@with_options
def load(
    source: formats.Source,
    *,
    format: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    cache: int | str | None = None,
    ray: str | bool | None = None,
    **options: Unpack[Options],
) -> Stream:
    """Streams a source through a daemon of the stream's own.

    A source is a folder, a manifest, a recording, tar shards, a glob, a list of paths or of sources, a `Table` or a
    dict of columns. Its format is detected, unless `format` names it.

    `workers` is the number of processes and `threads` the threads in each; by default they fill this rank's
    share of the CPUs. `cache` is the memory for decoded pixels: bytes, a text such as "8GB", or 0 for none;
    by default this rank's share of a quarter of what is free, and less once the host runs low.

    With `ray`, the address of a running Ray cluster or "auto", the workers run on its nodes, and those three
    are for each node.

    With `workers=0`, each batch is made in the caller's own thread, with no cache: the same bytes, for debugging.
    """
    ranks = Ranks(options)
    if checks.checked("workers", workers, checks.optional(checks.whole(0, 1024))) == 0 and not ray:
        # These import Numba, which a trainer otherwise does not need.
        from feedline.client.in_process import InProcess
        from feedline.service.steering import check_flips

        PoolConfig.sized(pool_size(0, threads), cache)  # These options have no effect here, but are still validated.
        _own_functions(ranks.spec)
        in_process = InProcess(formats.name_of(source), _indexed(source, format), ranks.spec, check_flips)
        return Stream(in_process, ranks.refreshed)
    return Stream(private_prefetcher(source, ranks.spec, workers, threads, cache, format, ray, ranks), ranks.refreshed)


@with_options
def connect(
    address: str | None = None,
    dataset: str | None = None,
    *,
    key: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Stream:
    """Streams a dataset from a running `feedline serve`.

    Leave out `address` for the default one, and `dataset` if only one is served. `key` is a client's file from
    `feedline keys`, or its folder; for a TCP address, the default is the environment's FEEDLINE_KEY.
    """
    ranks = Ranks(options)
    check_size(spec := ranks.spec)
    if any(map(callable, functions_of(spec).values())):
        raise OptionError(
            "connect() takes the name of a transform, since a daemon runs no code that its operator did not name. "
            'Register it with "feedline serve --transform NAME=module:function", or use load().'
        )
    if not (dataset is None or (isinstance(dataset, str) and len(dataset) < 4096)):
        raise OptionError(f'dataset must be a name that "feedline serve" printed; got {dataset!r:.200}.')
    # A wrong address should fail soon, but whoever sets a timeout may be starting the daemon alongside.
    seconds = spec.timeout if "timeout" in options else _SECONDS_TO_FIND_A_DAEMON
    address = addresses.checked_address(address)
    return Stream(
        Prefetcher(address, dataset, spec, seconds, key=keys.given(key, address, keys.CLIENT)), ranks.refreshed
    )


def private_prefetcher(
    source: formats.Source | Catalog,
    spec: Spec,
    workers: int | None,
    threads: int | None,
    cache: object = None,
    format: str | None = None,
    ray: object = None,
    ranks: Ranks | None = None,
) -> Prefetcher:
    functions = _own_functions(spec)
    check_size(spec)

    def pool_config_for(launch: launchers.Launch) -> PoolConfig:
        return PoolConfig.sized(pool_size(workers, threads, launch.cpus, fewest=1), cache, sharers=launch.ranks_here)

    if ray is None or ray is False:
        pool_config, cluster = pool_config_for(ranks.launch if ranks else launchers.current()), None
    else:
        pool_config, cluster = PoolConfig.sized((0, 1), 0), Cluster.checked(ray, workers, threads, cache)
    daemon = PrivateDaemon(formats.name_of(source), pool_config, functions, cluster)
    if ranks and not cluster:
        ranks.on_new_share = lambda launch: daemon.resize(pool_config_for(launch))
    try:
        daemon.hand_over(_indexed(source, format))  # The daemon maps its own copy.
        machine.return_free_memory()
        return Prefetcher(daemon.address, None, spec, _SECONDS_TO_START_A_DAEMON, daemon)
    except BaseException:
        daemon.close()
        raise


def _own_functions(spec: Spec) -> dict[str, Transform]:
    """Returns the transforms by option. The daemon knows them by option too, since two lambdas share a name."""
    functions = {}
    for option, function in functions_of(spec).items():
        if isinstance(function, str):
            raise OptionError(f"load() takes the {option} itself, and names are for connect(); got {function!r}.")
        functions[option] = function
    return functions


def _indexed(source: formats.Source | Catalog, format: str | None) -> Catalog:
    catalog = formats.index(source, format)
    if not len(catalog):
        raise DataError("The table has no rows. Check the mask or the filter that made it.")
    return catalog
