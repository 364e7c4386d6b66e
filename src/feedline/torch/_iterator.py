"""One pass over a `DataLoader`."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from feedline.core.errors import ServiceError
from feedline.torch import _lightning
from feedline.torch._delivery import can_pin
from feedline.torch._order import length_of
from feedline.torch._progress import Pass

if TYPE_CHECKING:
    from feedline.torch._loader import DataLoader


class LoaderIterator:
    """A pass begins with its first batch, so one that is never read uses up no epoch."""

    def __init__(self, loader: "DataLoader[Any]") -> None:
        self._loader, self._accelerated = loader, loader._accelerated
        self._pass: Pass | None = None
        self._has_workers = False
        self._leave_accelerate: Callable[[], object] = lambda: None
        if loader.pin_memory and loader._own.device is None and not can_pin():
            warnings.warn("pin_memory is set, but there is no accelerator to pin memory for.", stacklevel=3)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def _begin(self) -> Pass:
        loader, fit = self._loader, _lightning.running_fit(self._loader)
        if fit and fit.is_epoch_over:  # It asks for one batch too many if `max_steps` fell on an epoch's last.
            raise StopIteration
        if self._accelerated:
            self._accelerated, self._leave_accelerate = self._accelerated.begin(self)
        is_new_epoch = loader._skipping == 0 or (fit is not None and not fit.batches)
        if loader._progress.may_move_on and (is_new_epoch or (self._accelerated and loader._skipping is None)):
            # After a checkpoint on an epoch's last batch, scripts for Accelerate expect the next epoch.
            restored = self._new_pass(fit, None)
            if restored.order.ahead(0) and not is_new_epoch:
                return restored
        return self._new_pass(fit, loader._skipping)

    def _new_pass(self, fit: _lightning.Fit | None, skipping: int | None) -> Pass:
        loader, progress = self._loader, self._loader._progress
        if fit:
            progress.follow_lightning(fit.epoch, fit.seed)
        if self._accelerated:
            progress.tell_samplers(progress.next_epoch)
            if hasattr(loader.dataset, "set_epoch"):
                loader.dataset.set_epoch(progress.next_epoch)
        return progress.begin(loader._index_sampler, loader._auto_collation, length_of(loader.dataset), skipping)

    def __next__(self) -> Any:
        loader = self._loader
        current = self._pass = self._pass or self._begin()
        if current.has_ended or (indices := current.order.ahead(0)) is None:
            current.has_ended = True
            self._leave_accelerate()
            current.order.raise_samplers_error()
            raise StopIteration
        loader._progress.latest = current
        if not self._has_workers:  # Only now, since a sampler may change the dataset as it starts.
            loader._workers.prepare(loader, loader._progress.seed)
            self._has_workers = True
        try:
            batch = loader._workers.next_of(loader, current.order, indices)
        except Exception as error:
            if not isinstance(error, (ServiceError, Warning)):  # As with torch, the next call gives the next batch.
                current.order.advance()
            raise
        current.order.advance()
        return self._accelerated.delivered(batch, not current.order.ahead(0)) if self._accelerated else batch
