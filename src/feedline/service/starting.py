"""Starting a private daemon for one stream, and connecting to it."""

import dataclasses
import functools
import hmac
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from feedline.client.conversion import check_device
from feedline.client.prefetcher import Prefetcher
from feedline.client.session import check_size
from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError, ServiceError
from feedline.core.spec import Spec, functions_of
from feedline.protocol.batch_layout import Parts
from feedline.service.private_daemon import PrivateDaemon
from feedline.service.ranks import Ranks
from feedline.system import launchers, machine
from feedline.transforms import handover
from feedline.worker.sizing import DistributedJob, Forks, PoolConfig, pool_size
from feedline.worker.supervisor.ray.launcher import Cluster

if TYPE_CHECKING:
    from feedline.transforms.user_pickles import PickledDataset

_SECONDS_TO_START_A_DAEMON = 60.0
_MOST_UNANNOUNCED_RANKS = 8


@dataclasses.dataclass(frozen=True)
class Pool:
    """The workers that the user has asked for. The first four fields are not yet checked."""

    workers: int | None
    threads: int | None
    cache: object = None
    ray: object = None
    has_images: bool = True
    forks: Forks = "if safe"
    cache_dir: str = ""
    """From `cache_folder`."""
    share: tuple[int, int] = 0, 1
    """The rank and the world size, for a job that no launcher describes."""

    @property
    def is_on_ray(self) -> bool:
        return self.ray is not None and self.ray is not False

    def config_for(self, launch: launchers.Launch) -> PoolConfig:
        sizes = pool_size(self.workers, self.threads, launch.cpus, fewest=1)
        sized = PoolConfig.sized(sizes, self.cache, sharers=launch.ranks_here, cache_dir=self.cache_dir)
        cache = sized.cache if self.has_images else 0
        job = self._job(launch) if self.has_images else None
        return dataclasses.replace(sized, cache=cache, has_images=self.has_images, forks=self.forks, job=job)

    def _job(self, launch: launchers.Launch) -> DistributedJob | None:
        if launch.ranks_here > 1:
            return DistributedJob(
                launchers.job_name(), os.getpid() if launch.rank is None else launch.rank, launch.ranks_here
            )
        rank, world_size = self.share
        # Each of these ranks takes the whole default budget for its own, and they need it only once.
        ranks = 1 if self.cache is None else min(world_size, _MOST_UNANNOUNCED_RANKS)
        return DistributedJob(launchers.job_name(), rank, ranks) if world_size > 1 else None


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
    check_device(spec)
    if pool.is_on_ray:
        cluster = Cluster.checked(pool.ray, pool.workers, pool.threads, pool.cache, pool.cache_dir)
        config = PoolConfig.sized((0, 1), 0)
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
        prefetcher.unpickle = functools.partial(_unpickled, dataset.classes, handover.contents(daemon.code_fd).secret)
    return prefetcher, daemon


def _unpickled(classes: Sequence[type], secret: bytes, parts: Parts) -> Any:
    from feedline.protocol import pickling

    if not hmac.compare_digest(parts[-1].tobytes(), secret):
        raise ServiceError("Another process has taken over the address of this loader's daemon. Make a new loader.")
    return pickling.unpickled(parts[:-1], classes)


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
    from feedline.transforms import recipes, user_pickles

    if "image_transform" in functions and not (recipe := recipes.recognized(spec.image_transform, spec.native)).rest:
        functions["image_transform"] = recipe  # The workers then have no need to import torch.
    return {option: user_pickles.pickled_transform(function) for option, function in functions.items()}
