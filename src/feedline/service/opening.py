"""The entry points `index`, `load` and `connect`. The last two differ only in how they find a daemon."""

import os
from typing import TYPE_CHECKING, Any, Literal, Unpack

from feedline import formats
from feedline.client.batch_source import BatchSource
from feedline.client.prefetcher import Prefetcher
from feedline.client.session import check_size
from feedline.client.stream import Stream
from feedline.core import checks
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError, listed, warn
from feedline.core.spec import Spec, functions_of
from feedline.core.table import Table
from feedline.formats import objects
from feedline.formats.options import DEFAULTS, SourceOptions
from feedline.formats.options import NAMES as SOURCE_OPTIONS
from feedline.protocol import addresses, keys
from feedline.service.keywords import LoadKeywords, Options, SourceKeywords, with_options
from feedline.service.ranks import Ranks
from feedline.service.starting import Pool, own_functions, started
from feedline.storage import waiting
from feedline.worker.cache.budget import cache_folder, check_cache
from feedline.worker.sizing import pool_size

if TYPE_CHECKING:
    from feedline.transforms.user_pickles import PickledDataset

_SECONDS_TO_FIND_A_DAEMON = 5.0


@with_options
def index(source: formats.Source, **options: Unpack[SourceKeywords]) -> Table:
    """Lists a source's samples and columns, to filter or change before `load`. It opens no image."""
    if unknown := [name for name in options if name not in SOURCE_OPTIONS]:
        raise TypeError(f"index() has no option {unknown[0]!r}. It takes {listed(SOURCE_OPTIONS)}.")
    return Table(formats.index(source, _taken_from(options)))


def _taken_from(keywords: Any) -> SourceOptions:
    return SourceOptions(**{name: keywords.pop(name) for name in SOURCE_OPTIONS if name in keywords})


@with_options
def load(
    source: formats.Source | objects.Dataset,
    *,
    workers: int | None = None,
    threads: int | None = None,
    cache: int | str | None = None,
    cache_dir: str | os.PathLike[str] | Literal[False] | None = None,
    ray: str | bool | None = None,
    **options: Unpack[LoadKeywords],
) -> Stream:
    """Streams a source through a daemon of the stream's own.

    A source is a folder, a manifest, a recording, tar shards, Parquet or Arrow files, a glob, a list of paths or of
    sources, a `Table`, a dict of columns, a Hugging Face dataset or an array of images. Its format is detected, unless
    `format` names it. It may also be any object with `__len__` and `__getitem__`, whose batches then have the structure
    of its samples.

    `workers` is the number of processes and `threads` the threads in each; by default they fill this rank's
    share of the CPUs. `cache` is the memory for decoded pixels: bytes, a text such as "8GB", or 0 for none;
    by default this rank's share of a quarter of what is free, and less once the host runs low.

    `cache_dir`, by default $FEEDLINE_CACHE_DIR, keeps the cache in that folder instead, for other processes and later
    runs too. `cache` is then its size there, by default half of the disk's free space.

    With `ray`, the address of a running Ray cluster or "auto", the workers run on its nodes, and those four
    are for each node.

    With `workers=0`, each batch is made in the caller's own thread, with no cache: the same bytes, for debugging.
    """
    source_options = _taken_from(options)
    ranks = Ranks(options)
    dataset = source if objects.recognizes(source) else None
    if dataset is not None:
        objects.refuse(source_options)
        if cache_dir:
            warn("cache_dir has no effect, since what a dataset object's own code returns is not cached. Leave it out.")
    folder = cache_folder(cache_dir, [source])
    if checks.checked("workers", workers, checks.optional(checks.whole(0, 1024))) == 0 and not ray:
        pool_size(0, threads)  # These options have no effect here, but are still validated.
        check_cache(cache, folder)
        return Stream(_in_process(source, dataset, source_options, ranks.spec), ranks.refreshed, dataset)
    prefetcher = private_prefetcher(
        source, ranks.spec, workers, threads, cache, source_options, ray, ranks, dataset is not None, folder
    )
    return Stream(prefetcher, ranks.refreshed, dataset)


def _name_of(dataset: object) -> str:
    return type(dataset).__name__


def _pickled(dataset: object) -> "PickledDataset":
    from feedline.transforms import user_pickles

    try:
        return user_pickles.pickled_dataset(dataset, [dataset])
    except Exception as error:
        raise OptionError(
            f"The dataset cannot be handed to the workers: {error}. Have it open files, locks and connections itself, "
            "in its first __getitem__, or pass workers=0."
        ) from None


def _in_process(source: Any, dataset: object, source_options: SourceOptions, spec: Spec) -> BatchSource:
    # These import Numba, which a trainer otherwise does not need.
    from feedline.client.in_process import InProcess
    from feedline.pipeline.local import LocalPipeline
    from feedline.pipeline.objects.local import LocalObjects
    from feedline.service.steering import check_flips

    own_functions(spec)
    if dataset is None:
        return InProcess(
            LocalPipeline(formats.name_of(source), _indexed(source, source_options, spec), spec), spec, check_flips
        )
    return InProcess(LocalObjects(_name_of(dataset), objects.read(dataset), spec, dataset), spec, check_flips)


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
    source: Any,
    spec: Spec,
    workers: int | None,
    threads: int | None,
    cache: object = None,
    source_options: SourceOptions = DEFAULTS,
    ray: object = None,
    ranks: Ranks | None = None,
    is_an_object: bool = False,
    cache_dir: str = "",
) -> Prefetcher:
    if is_an_object:  # Its code runs in one thread at a time, so only more processes would help.
        check_cache(cache, cache_dir)
        catalog, pool = objects.read(source), Pool(workers, 1 if threads is None else threads, 0, ray, has_images=False)
        return started(_name_of(source), lambda: catalog, spec, pool, ranks, _pickled(source))[0]
    pool = Pool(workers, threads, cache, ray, cache_dir=cache_dir, share=(spec.rank, spec.world_size))
    return started(formats.name_of(source), lambda: _indexed(source, source_options, spec), spec, pool, ranks)[0]


def _indexed(source: formats.Source | Catalog, source_options: SourceOptions, spec: Spec) -> Catalog:
    with waiting.limited_to(spec.timeout):
        catalog = formats.index(source, source_options)
    if not len(catalog):
        raise DataError("The table has no rows. Check the mask or the filter that made it.")
    return catalog
