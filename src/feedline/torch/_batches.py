"""Making a batch as torch's `DataLoader` does, but with each call seeded. This runs in a worker or in the trainer."""

import math
import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import Subset, TensorDataset, default_collate
from torch.utils.data._utils import collate, worker

from feedline.core import hashing
from feedline.pipeline.objects.calls import BatchMaker, Calls
from feedline.protocol import tensors
from feedline.torch._folder_batches import FolderBatches
from feedline.torch._image_folder import FolderRow, NativeFolder, leaves, with_native_folders

_WORKER_KEY = 24
_running = threading.local()
"""`allocate` is set while torch's own `default_collate` makes a whole batch in this thread."""


class TorchBatches(BatchMaker):
    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[[Any], Any],
        is_batched: bool,
        native: bool,
        worker_init_fn: Callable[[int], None] | None = None,
        seed: int = 0,
    ) -> None:
        """`seed` is for `worker_init_fn` alone. Without `is_batched`, a batch is one sample."""
        self._collate_fn, self._is_batched, self._native = collate_fn, is_batched, native
        self._worker_init_fn, self._seed = worker_init_fn, seed
        self._default_dtype, self._info = torch.get_default_dtype(), None
        self._collate_fns = dict(collate.default_collate_fn_map)
        self.environment: dict[str, str | None] = {}
        """The variables that the script has set or removed since its workers were started."""
        self.fused: FolderBatches | None = None
        self.keeps_nothing = False
        """Whether it is known that no batch leaves anything behind in a worker."""
        # A `worker_init_fn` gets the user's own dataset, and may change it.
        self.dataset = dataset
        if worker_init_fn is None:
            self._route()
        super().__init__(self.dataset, collate_fn)

    def _route(self) -> None:
        self.dataset = with_native_folders(self.dataset) if self._native else self.dataset
        parts = list(leaves(self.dataset))
        folders = [each for each in parts if isinstance(each, NativeFolder)]
        self.reads_files = bool(folders)
        is_default = self._is_batched and self._collate_fn is default_collate
        self.fused = FolderBatches.of(self.dataset) if is_default else None
        self._has_getitems = self._is_batched and _has_getitems(self.dataset)
        self._draws_nothing = all(type(each) is TensorDataset for each in parts)
        self.keeps_nothing = self.fused is not None or (is_default and self._draws_nothing)

    def start_worker(self, number: int, workers: int, epoch: int) -> None:
        for name, value in self.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        torch.set_num_threads(1)
        torch.set_default_dtype(self._default_dtype)
        collate.default_collate_fn_map.update(self._collate_fns)
        if collate.default_collate_fn_map[torch.Tensor] is collate.collate_tensor_fn:
            collate.default_collate_fn_map[torch.Tensor] = _stacked
        seed = (int(hashing.key(_WORKER_KEY, self._seed, epoch)) + number) % 2**63
        self._info = worker._worker_info = worker.WorkerInfo(
            id=number, num_workers=workers, seed=seed, dataset=self.dataset
        )
        self.generators.seed(seed)
        if self._worker_init_fn is not None:
            self._worker_init_fn(number)
            self._route()
            super().__init__(self.dataset, self._collate_fn)

    def seed_generators(self, seed: int) -> None:
        self.generators.seed(seed)
        if self._info is not None:  # A generator that is seeded from this then depends on the sample alone.
            object.__setattr__(self._info, "seed", seed % 2**63)

    def make(self, indices: Any, calls: Calls) -> Any:
        if self.fused:
            return list(map(torch.from_numpy, self.fused.make(indices, calls)))
        if self._has_getitems:
            calls.begin_whole_batch(1)
            samples = self.dataset.__getitems__(indices)
        else:
            samples = [self._sample(index, calls) for index in calls.each(indices, is_seeded=not self._draws_nothing)]
        calls.begin_whole_batch()
        if self._collate_fn is not default_collate:
            return self._collate_fn(samples if self._is_batched else samples[0])
        _running.allocate = calls.allocate
        try:
            return default_collate(samples if self._is_batched else samples[0])
        finally:
            del _running.allocate

    def _sample(self, index: Any, calls: Calls) -> Any:
        sample = self.dataset[index]
        return sample.folder.sample(sample, calls) if type(sample) is FolderRow else sample


def _has_getitems(dataset: Any) -> bool:
    """A `Subset` always has one. Where that would only loop, we loop ourselves, and seed each sample."""
    return _has_getitems(dataset.dataset) if type(dataset) is Subset else bool(getattr(dataset, "__getitems__", None))


def _stacked(batch: Any, *, collate_fn_map: Any = None) -> Any:
    """Replaces torch's way of collating tensors in a worker, which allocates in /dev/shm."""
    first, allocate = batch[0], getattr(_running, "allocate", None)
    if allocate is None or not _fits_a_slot(first) or len({each.dtype for each in batch}) > 1:
        return _in_the_main_process_way(batch)
    out = allocate(len(batch) * math.prod(first.shape) * first.element_size())
    return torch.stack(batch, out=torch.from_numpy(out).view(first.dtype).view(len(batch), *first.shape))


def _fits_a_slot(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensors.is_ordinary(tensor) and tensor.numel() and not tensor.requires_grad


def _in_the_main_process_way(batch: Any) -> Any:
    info, worker._worker_info = worker._worker_info, None
    try:
        return collate.collate_tensor_fn(batch)
    finally:
        worker._worker_info = info
