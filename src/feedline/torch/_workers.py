"""Choosing a `DataLoader`'s engine for each pass, and telling its workers of changes to the dataset."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from feedline.core.errors import CannotUnpickle, warn
from feedline.core.spec import MAX_PREFETCH
from feedline.service.starting import Pool
from feedline.torch._batches import TorchBatches
from feedline.torch._delivery import Delivery
from feedline.torch._engines import Engine, InTorchsWorkers, InTrainer, InWorkers
from feedline.torch._image_folder import NativeFolder, leaves, with_native_folders
from feedline.torch._order import Indices, Order
from feedline.transforms import user_pickles
from feedline.worker.cache.budget import cache_folder

if TYPE_CHECKING:
    from feedline.torch._loader import DataLoader


class Workers:
    def __init__(self) -> None:
        self.engine: Engine | None = None
        self.cannot_pickle = ""
        """Why the dataset runs on torch's own workers, if it does."""
        self.batches = self.samples = self._earlier_hits = 0
        self._delivery = Delivery(None, False)
        self._pickled: user_pickles.PickledDataset | None = None
        self._settings: object = None
        self._environment: dict[str, str] = {}
        self._init_seed: int | None = None

    @property
    def cache_hits(self) -> int:
        return self._earlier_hits + (self.engine.cache_hits if self.engine else 0)

    def prepare(self, loader: "DataLoader[Any]", seed: int) -> Engine:
        """Call before each pass. As with torch, workers see changes to the dataset unless they are persistent."""
        self._init_seed = seed if self._init_seed is None else self._init_seed
        engine = self.engine
        settings = os.getpid(), loader.num_workers, loader.timeout, loader.prefetch_factor, loader.pin_memory
        if settings != self._settings:
            self.close()
            engine, self._settings, self._environment = None, settings, dict(os.environ)
            self._delivery = Delivery(loader._own.device, loader.pin_memory)
        if not loader.num_workers:
            maker = TorchBatches(loader.dataset, loader.collate_fn, loader._auto_collation, loader._own.native)
            self.engine = engine = engine if isinstance(engine, InTrainer) else InTrainer(maker)
            engine.maker = maker
            return engine
        if engine and loader.persistent_workers and not getattr(engine, "has_shared_memory", False):
            return engine
        maker, then = self.maker_for(loader), self._environment
        fused = self._delivery.adapted(maker.fused)
        names = sorted({*then, *os.environ})
        maker.environment = {name: os.environ.get(name) for name in names if os.environ.get(name) != then.get(name)}
        if not self.cannot_pickle:
            try:
                owners = [*leaves(loader.dataset), loader.collate_fn, loader.worker_init_fn]
                dataset = user_pickles.pickled_dataset(fused or maker, owners, self._pickled if engine else None)
            except Exception as error:
                self._give_up_pickling(f"{type(error).__name__}: {error}")
            else:
                renews = not (loader.persistent_workers or maker.keeps_nothing)
                self._pickled = dataclasses.replace(dataset, parts=[])
                if not (
                    isinstance(engine, InWorkers) and dataset.suits_running_workers and engine.revise(dataset, renews)
                ):
                    self.close()
                    self.engine = InWorkers(dataset, _pool(loader), _prefetch(loader), loader.timeout)
                    self.engine.deliver_through(self._delivery)
                assert self.engine is not None
                return self.engine
        self.close()
        options = ("num_workers", "timeout", "prefetch_factor", "persistent_workers", "multiprocessing_context")
        self.engine = InTorchsWorkers(maker, {name: getattr(loader, name) for name in options})
        return self.engine

    def next_of(self, loader: "DataLoader[Any]", order: Order, indices: Indices) -> Any:
        engine = self.engine or self.prepare(loader, self._init_seed or 0)
        try:
            batch = engine.next_of(order, indices)
        except CannotUnpickle as error:
            self._give_up_pickling(str(error).strip().rpartition("\n")[2])
            self.close()
            return self.next_of(loader, order, indices)
        batch = self._delivery.finished(batch, is_from_workers=isinstance(engine, InWorkers))
        self.batches, self.samples = self.batches + 1, self.samples + len(indices.rows)
        return batch

    def close(self) -> None:
        if engine := self.engine:
            self._earlier_hits, self.engine = self.cache_hits, None
            engine.close()
            self._delivery.close()

    def maker_for(self, loader: "DataLoader[Any]") -> TorchBatches:
        arguments = loader.dataset, loader.collate_fn, loader._auto_collation, loader._own.native, loader.worker_init_fn
        return TorchBatches(*arguments, self._init_seed or 0)

    def _give_up_pickling(self, reason: str) -> None:
        self.cannot_pickle = reason.rstrip(".")
        warn(
            f"The dataset or its functions cannot be pickled ({self.cannot_pickle}), so they run on torch's own "
            "workers. The batches are the same, and can be resumed. But those workers are forked from this process, "
            "use /dev/shm, have no cache, and are not replaced when they die or hang. To use Feedline's, have the "
            "dataset open files, locks and connections in its first __getitem__ or in worker_init_fn, and leave "
            "them out in its __getstate__ if this process calls it too."
        )


def native_folders(loader: "DataLoader[Any]") -> list[NativeFolder]:
    parts = leaves(with_native_folders(loader.dataset)) if loader._own.native else ()
    return [each for each in dict.fromkeys(each for each in parts if isinstance(each, NativeFolder))]


def _pool(loader: "DataLoader[Any]") -> Pool:
    context = loader.multiprocessing_context
    own, spec = loader._own, loader._ranks_spec()
    if folders := native_folders(loader):
        share = (spec.rank, spec.world_size) if spec else (0, 1)
        cache_dir = cache_folder(own.cache_dir, [each.root for each in folders])
        pool = Pool(loader.num_workers, 1, own.cache, own.ray, cache_dir=cache_dir, share=share)
    else:
        pool = Pool(loader.num_workers, 1, 0, own.ray, has_images=False)
        if own.cache_dir:
            warn("cache_dir has no effect, since only an ImageFolder that runs natively is cached. See explain().")
    # Code that is written for torch's default workers is written to be forked.
    return dataclasses.replace(pool, forks="never" if context and context.get_start_method() == "spawn" else "always")


def _prefetch(loader: "DataLoader[Any]") -> int | None:
    """Unless the user has chosen a factor, the daemon makes more batches ahead while they are small and quick."""
    if loader._has_default_prefetch and loader.prefetch_factor == 2:
        return None
    return min(MAX_PREFETCH, max(1, (loader.prefetch_factor or 2) * loader.num_workers))
