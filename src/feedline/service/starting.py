"""Starting a private daemon for one stream, and connecting to it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.client.prefetcher import Prefetcher
from feedline.client.session import check_size
from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError
from feedline.core.spec import Spec, functions_of
from feedline.service.private_daemon import PrivateDaemon
from feedline.service.ranks import Ranks
from feedline.system import launchers, machine
from feedline.transforms import handover
from feedline.worker.sizing import PoolConfig, pool_size
from feedline.worker.supervisor.ray.launcher import Cluster

if TYPE_CHECKING:
    from feedline.transforms.by_value import PickledDataset

_SECONDS_TO_START_A_DAEMON = 60.0


@dataclasses.dataclass(frozen=True)
class Pool:
    """The workers that the user has asked for. The first four fields are not yet checked."""

    workers: int | None
    threads: int | None
    cache: object = None
    ray: object = None
    has_images: bool = True
    forks: bool = True

    @property
    def is_on_ray(self) -> bool:
        return self.ray is not None and self.ray is not False

    def config_for(self, launch: launchers.Launch) -> PoolConfig:
        sizes = pool_size(self.workers, self.threads, launch.cpus, fewest=1)
        sized = PoolConfig.sized(sizes, self.cache, sharers=launch.ranks_here)
        cache = sized.cache if self.has_images else 0
        return dataclasses.replace(sized, cache=cache, has_images=self.has_images, forks=self.forks)


def started(
    name: str,
    index: Callable[[], Catalog],
    spec: Spec,
    pool: Pool,
    ranks: Ranks | None = None,
    dataset: "PickledDataset | None" = None,
) -> tuple[Prefetcher, PrivateDaemon]:
    """`index` runs while the workers start. Closing the prefetcher ends the daemon."""
    transforms = _pickled_functions(spec)
    check_size(spec)
    if pool.is_on_ray:
        config, cluster = PoolConfig.sized((0, 1), 0), Cluster.checked(pool.ray, pool.workers, pool.threads, pool.cache)
    else:
        config, cluster = pool.config_for(ranks.launch if ranks else launchers.current()), None
    daemon = PrivateDaemon(name, config, transforms, {name: dataset.parts} if dataset else {}, cluster)
    if ranks and not cluster:
        ranks.on_new_share = lambda launch: daemon.resize(pool.config_for(launch))
    try:
        daemon.hand_over(index())  # The daemon maps its own copy.
        machine.return_free_memory()
        prefetcher = Prefetcher(daemon.address, None, spec, _SECONDS_TO_START_A_DAEMON, daemon)
    except BaseException:
        daemon.close()
        raise
    if dataset and not cluster:
        from feedline.protocol import pickling

        prefetcher.unpickle = functools.partial(pickling.unpickled, known=dataset.classes)
    return prefetcher, daemon


def own_functions(spec: Spec) -> dict[str, Any]:
    """Returns the transforms by option. The daemon knows them by option too, since two lambdas share a name."""
    functions = {}
    for option, function in functions_of(spec).items():
        if isinstance(function, str):
            raise OptionError(f"load() takes the {option} itself, and names are for connect(); got {function!r}.")
        functions[option] = function
    return functions


def _pickled_functions(spec: Spec) -> handover.Code:
    if not (functions := own_functions(spec)):
        return {}
    from feedline.transforms import by_value, recipes

    if "image_transform" in functions and not (recipe := recipes.recognized(spec.image_transform, spec.native)).rest:
        functions["image_transform"] = recipe  # The workers then have no need to import torch.
    return {option: by_value.pickled_transform(function) for option, function in functions.items()}
