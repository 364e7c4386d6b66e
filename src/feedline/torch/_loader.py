"""The class that users see."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Self, TypeVar

import torch
from torch.utils.data import DistributedSampler, IterableDataset

from feedline.client.cache_report import cache_report
from feedline.client.timer import Timer
from feedline.core import checks
from feedline.core.errors import OptionError, warn
from feedline.core.spec import Spec
from feedline.protocol.messages import CacheBytes
from feedline.system import launchers
from feedline.torch import _accelerate
from feedline.torch._delivery import device_name, on_device
from feedline.torch._explanation import explained
from feedline.torch._iterator import LoaderIterator
from feedline.torch._order import RankShare, length_of
from feedline.torch._progress import Layout, Progress
from feedline.torch._sampler_state import nested
from feedline.torch._workers import Workers
from feedline.worker.cache.budget import cache_folder, check_cache
from feedline.worker.supervisor.ray.launcher import Cluster

_Sample = TypeVar("_Sample", covariant=True)
if TYPE_CHECKING:

    class _Base(Any, Generic[_Sample]):  # type: ignore[misc]
        pass

else:
    _Base = torch.utils.data.DataLoader


class _Options(NamedTuple):
    """Our own arguments. They are kept apart, since a subclass may have attributes with the same names."""

    seed: int | None
    cache: int | str | None
    cache_dir: str | os.PathLike[str] | Literal[False] | None
    native: bool
    rank: int | Literal["auto"] | None
    world_size: int | None
    ray: str | bool | None
    device: str | None = None


class DataLoader(_Base[_Sample]):
    """torch's `DataLoader`, with the same arguments and the same batches, on Feedline's workers.

    The number of workers changes no batch, dead and stuck workers are replaced, and `state_dict()` resumes at any step.

    seed: With the epoch, it decides the order and every sample's random numbers. By default, it is drawn from
        `generator` or from torch's global generator when the loader is first used.
    cache, cache_dir: The size and folder of the cache for an `ImageFolder`'s decoded images, as for `feedline.load`.
    native: Lets an `ImageFolder`, and the leading stages of its transform, run on Feedline's decoder and kernels.
    rank, world_size: Give each rank its share of the sampler's indices, with none repeated. `rank` may be "auto".
    ray: The address of a Ray cluster, or "auto". Each of its nodes then runs `num_workers` workers.
    device: The device that a batch's tensors arrive on, such as "cuda". They are copied while the previous step runs.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        cache: int | str | None = None,
        cache_dir: str | os.PathLike[str] | Literal[False] | None = None,
        native: bool = True,
        rank: int | Literal["auto"] | None = None,
        world_size: int | None = None,
        ray: str | bool | None = None,
        device: Any = None,
    ) -> None:
        super().__init__(
            *(dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn, pin_memory, drop_last),
            *(timeout, worker_init_fn, multiprocessing_context, generator),
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            **({} if in_order else {"in_order": False}),  # torch has had it since 2.6.
        )
        seed = checks.checked("seed", seed, checks.optional(checks.whole(0, 2**64 - 1)))
        native = checks.checked("native", native, checks.flag)
        self._own = _Options(seed, cache, cache_dir, native, rank, world_size, ray, device_name(device))
        for name, value in self._own._asdict().items():
            self.__dict__.setdefault(name, value)  # Lightning makes a copy from the attributes that are named so.
        self._has_default_prefetch = prefetch_factor is None
        self._check_own_options()
        self._start_over()
        _accelerate.hook_in()

    def _check_own_options(self) -> None:
        check_cache(self._own.cache, folder := cache_folder(self._own.cache_dir))
        if self._own.cache_dir and not self.num_workers:
            warn("cache_dir has no effect with num_workers=0. Pass num_workers=1 or more.")
        if self._own.ray not in (None, False):
            if not self.num_workers:
                raise OptionError("ray needs num_workers, the number of workers on each node, to be 1 or more.")
            Cluster.checked(self._own.ray, self.num_workers, 1, self._own.cache, folder)
        if self._own.rank is None and self._own.world_size not in (None, 1):
            raise OptionError(
                f'world_size={self._own.world_size} needs rank too: this process\'s number, from 0, or "auto".'
            )
        self._ranks_spec()

    def _start_over(self) -> None:
        # All ranks must shuffle alike, whatever they have seeded torch with.
        seed = 0 if self._own.seed is None and self._own.rank is not None else self._own.seed
        self._progress = Progress(super()._index_sampler, self.generator, self.dataset, seed)
        self._workers = Workers()
        self._accelerated: _accelerate.Accelerated | None = None
        self._skipping: int | None = None
        self._has_warned = False

    @property
    def _is_iterable(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    @property
    def _sharder(self) -> Any:
        """The `DistributedSampler` among the samplers, if there is one. Lightning adds one."""
        return next((each for each in nested(super()._index_sampler) if isinstance(each, DistributedSampler)), None)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate reads this first in `prepare`, which is the last moment to hook into it."""
        _accelerate.hook_in()
        return self._accelerated is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        """Some versions of Accelerate set it on what they have prepared."""

    def _ranks_spec(self) -> Spec | None:
        """Returns None unless this loader divides the indices among the ranks itself."""
        if self._own.rank is None or self._sharder is not None:
            return None
        ranks: Any = {"rank": self._own.rank, "world_size": 1 if self._own.world_size is None else self._own.world_size}
        spec = Spec(batch_size=self.batch_size or 1, drop_last=self.drop_last, **ranks)
        if spec.world_size > 1 and (self._is_iterable or self.batch_size is None):
            raise OptionError(
                "rank needs a dataset with indices and a batch_size. With an IterableDataset, a batch_sampler or "
                "batch_size=None, leave rank out, and have that give each rank its share."
            )
        return spec if spec.world_size > 1 else None

    @property
    def _index_sampler(self) -> Any:
        spec = self._ranks_spec()
        return super()._index_sampler if spec is None else RankShare(self.sampler, spec)

    def __len__(self) -> int:
        return max(0, int(super().__len__()) - (self._skipping or 0))

    def __iter__(self) -> Iterator[Any]:
        if not self._is_iterable:
            return LoaderIterator(self)
        if not self._has_warned:
            self._has_warned = True
            warn(
                "An IterableDataset has no indices to hand out, so it runs on torch's own machinery. Its batches "
                "depend on num_workers, it cannot be resumed, and its workers are not replaced. To have those, give "
                "the dataset __len__ and __getitem__ instead."
            )
        return on_device(super().__iter__(), self._own.device)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass, and tells the sampler. Naming a restored epoch keeps its position."""
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered, as plain JSON values."""
        latest = self._progress.latest
        # Lightning counts an epoch's batches and never asks for one more, so its passes do not end by themselves.
        is_lightning = "lightning" in sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if is_lightning and latest and not latest.order.ahead(0):
            latest.has_ended = True
        return self._progress.state(*self._layout_and_rank())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass continue from `state`. The sampler runs again up to there, and no sample is loaded."""
        self._progress.restore(state, *self._layout_and_rank())
        if self._is_iterable:
            warn("An IterableDataset cannot be resumed, so it starts from its beginning.")

    def _layout_and_rank(self) -> tuple[Layout, int | None]:
        if accelerated := self._accelerated:
            return Layout(length_of(self.dataset), accelerated.batch_size, accelerated.world_size), None
        if spec := self._ranks_spec():
            return Layout(length_of(self.dataset), self.batch_size, spec.world_size), None
        if (sharder := self._sharder) is not None:
            rank, world_size = sharder.rank, sharder.num_replicas
        else:
            launch = launchers.current()
            rank, world_size = launch.rank or 0, launch.world_size
        return Layout(length_of(self.dataset), self.batch_size, world_size), rank

    def stats(self) -> dict[str, Any]:
        """Counts since the loader was made; and the cache's size, the seconds by stage and what limits it now."""
        workers, engine = self._workers, self._workers.engine
        cache, timer = (engine.cache, engine.timer) if engine else (CacheBytes(), Timer())
        return {
            "batches": workers.batches,
            "samples": workers.samples,
            "cache_hits": workers.cache_hits,
            "transport": engine and engine.transport,
            **(times := timer.stage_times.report()),
            **cache_report(cache, length_of(self.dataset) or 0, times["bottleneck"]),
        }

    def explain(self) -> str:
        """A line for each stage of a batch: where it runs, what it does, and whether its result is cached."""
        return explained(self)

    def close(self) -> None:
        """Ends the workers, and frees the cache. Batches stay valid, and using the loader again starts new workers."""
        self._workers.close()
        self._iterator = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same seed and epoch, and workers of its own."""
        return vars(self) | {"_workers": Workers(), "_iterator": None}
