"""The three places where a `DataLoader`'s batches can be made. All give the same ones."""

import functools
import os
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch

from feedline.client.batch_source import IN_PROCESS
from feedline.client.plan import ChosenRange
from feedline.client.timer import TRAINER, WAIT, Timer
from feedline.core.catalog import OBJECTS, Catalog
from feedline.core.diagnosis import TRANSFORM
from feedline.core.errors import CannotUnpickle, DataError, RaisedByDataset, ServiceError, warn
from feedline.core.spec import Spec
from feedline.pipeline.interfaces import Unwatched
from feedline.pipeline.objects.calls import Calls
from feedline.pipeline.stopwatch import Stopwatch
from feedline.protocol import pickling, plain_data
from feedline.protocol.messages import CacheBytes, Chosen, Revision
from feedline.service.starting import Pool, started
from feedline.torch import _errors
from feedline.torch._batches import TorchBatches
from feedline.torch._delivery import Delivery
from feedline.torch._order import Indices, Order
from feedline.transforms import handover
from feedline.transforms.user_pickles import PickledDataset

_NAME, _MOST_APPENDED_BYTES = "dataset", 256 << 20
_WITHOUT_A_TIMEOUT = 30
"""With `timeout=0` no wait ends in an error, but this still decides when a worker counts as stuck."""


class Engine(Protocol):
    timer: Timer
    cache_hits: int

    @property
    def cache(self) -> CacheBytes: ...

    @property
    def transport(self) -> str | None: ...

    def next_of(self, order: Order, indices: Indices) -> Any:
        """Returns the batch of `indices`, which is the one that is due in `order`."""

    def close(self) -> None: ...


def _made_here(maker: TorchBatches, indices: Indices, epoch: int) -> tuple[Any, list[float]]:
    calls = Calls(indices.keys, 0, epoch, watch := Stopwatch(Unwatched(), may_read=False))
    try:
        batch = calls.run(maker, indices.given)
    except StopIteration as error:  # It would end the training loop without a word.
        raise RuntimeError(f"StopIteration was raised on {calls.blame(indices.given)}.") from error
    except Exception as error:
        error.add_note(f"This was raised on {calls.blame(indices.given)}.")
        raise
    watch.lap(TRANSFORM)
    return batch, watch.seconds


class InTrainer:
    cache, cache_hits = CacheBytes(), 0

    def __init__(self, maker: TorchBatches) -> None:
        self.maker, self.timer = maker, Timer()
        self.transport: str | None = IN_PROCESS

    def next_of(self, order: Order, indices: Indices) -> Any:
        self.timer.lap(TRAINER)
        batch, seconds = _made_here(self.maker, indices, order.epoch)
        self.timer.lap(WAIT)
        self.timer.delivered(seconds)
        self.timer.unreported()
        return batch

    def close(self) -> None:
        """There is nothing to end."""


class InWorkers:
    """A private daemon. The trainer's sampler decides the order, so each request carries its indices."""

    def __init__(self, dataset: PickledDataset, pool: Pool, prefetch: int | None, timeout: float) -> None:
        spec = Spec(batch_size=1, prefetch=prefetch, timeout=timeout or _WITHOUT_A_TIMEOUT)
        catalog = Catalog({OBJECTS: np.arange(1)})
        self._prefetcher, self._daemon = started(_NAME, lambda: catalog, spec, pool, None, dataset)
        self._classes, self.has_shared_memory = dataset.classes, dataset.has_shared_memory
        self._is_on_ray, self._revision, self._appended = pool.is_on_ray, Revision(), 0
        self.timer, self.cache_hits = self._prefetcher.timer, 0
        self._following: tuple[Order, int] | None = None
        if not timeout:
            self._prefetcher.on_timeout = _warn_and_wait

    @property
    def cache(self) -> CacheBytes:
        return self._prefetcher.cache

    @property
    def transport(self) -> str | None:
        return self._prefetcher.last_transport

    def deliver_through(self, delivery: Delivery) -> None:
        self._prefetcher.sink, self._prefetcher.pins = delivery.sink, delivery.pins

    def revise(self, dataset: PickledDataset, renews: bool) -> bool:
        """Has the next batches made from this dataset, by new workers if it has changed or with `renews`.

        Returns False if that takes a new daemon, as it does when large arrays have changed.
        """
        fd, (number, offset, size) = self._daemon.code_fd, self._revision
        first, (stream, *arrays) = handover.contents(fd).datasets[_NAME], dataset.parts
        assert not isinstance(first, str)
        if list(dataset.classes) != list(self._classes) or not handover.are_equal(first[1:], arrays):
            return False
        present = np.frombuffer(os.pread(fd, size, offset), np.uint8) if size else first[0]
        if not handover.are_equal([present], [stream]):
            self._appended += stream.nbytes
            if self._is_on_ray or self._appended > _MOST_APPENDED_BYTES:
                return False
            renews, offset, size = True, handover.append(fd, stream), stream.nbytes
        self._revision = Revision(number + renews, offset, size)
        return True

    def _ranges(self, order: Order) -> Iterator[ChosenRange]:
        """The result does not refer to this object, whose daemon must end as soon as the loader is dropped."""
        encode = _as_plain_data if self._is_on_ray else functools.partial(pickling.in_one_part, known=self._classes)
        revision = self._revision
        return (
            ChosenRange(
                order.epoch,
                at,
                at + 1,
                Chosen(rows.tobytes(), keys.tobytes(), b"" if are_rows else encode(given), revision),
            )
            for at, (given, rows, keys, are_rows) in order.remaining()
        )

    def next_of(self, order: Order, indices: Indices) -> Any:
        prefetcher = self._prefetcher
        with prefetcher.locked():
            if self._following != (order, order.delivered):
                prefetcher.follow(self._ranges(order))
            self._following = None
            try:
                summary = prefetcher.head()
            except CannotUnpickle:
                raise
            except RaisedByDataset as error:
                raise _errors.rebuilt(error) from None
            except (DataError, ServiceError) as error:
                raise _errors.as_a_runtime_error(error, indices.given) from None
            batch = prefetcher.take()
            self._following = order, order.delivered + 1
            self.cache_hits += summary.cache_hits
            return batch

    def close(self) -> None:
        self._prefetcher.close()


def _as_plain_data(indices: object) -> bytes:
    return plain_data.encoded(indices, in_one_part=True)[0].tobytes()


def _warn_and_wait(error: ServiceError) -> None:
    reason = str(error).partition(". ")[2].replace(", or raise timeout", "")
    warn(f"No batch has come for {_WITHOUT_A_TIMEOUT} s. {reason} Pass timeout= to get an error instead of waiting.")


class InTorchsWorkers:
    """For a dataset that cannot be pickled, which torch's workers get by forking the trainer."""

    cache, cache_hits = CacheBytes(), 0

    def __init__(self, maker: TorchBatches, options: dict[str, Any]) -> None:
        self.timer, self._tasks = Timer(), _Tasks(maker, options["num_workers"])
        self.transport: str | None = "torch's workers"
        self._loader = torch.utils.data.DataLoader(
            self._tasks,
            None,
            sampler=self._tasks,
            collate_fn=_as_it_is,
            worker_init_fn=self._tasks.start_worker,
            generator=torch.Generator(),
            **options,
        )
        self._batches: Any = None
        self._following: tuple[Order, int] | None = None

    def next_of(self, order: Order, indices: Indices) -> Any:
        self.timer.lap(TRAINER)
        if self._following != (order, order.delivered):
            self._tasks.order = order
            self._batches = iter(self._loader)
        self._following = order, order.delivered + 1
        batch, seconds = next(self._batches)
        self.timer.lap(WAIT)
        self.timer.delivered(seconds)
        self.timer.unreported()
        return batch

    def close(self) -> None:
        self._batches = self._following = self._loader._iterator = None


class _Tasks:
    """Both the sampler and the dataset of torch's loader. Each of its samples is one of our batches."""

    def __init__(self, maker: TorchBatches, workers: int) -> None:
        self._maker, self._workers = maker, workers
        self.order: Order | None = None

    def __iter__(self) -> Iterator[tuple[Indices, int]]:
        order = self.order
        assert order is not None
        return ((indices, order.epoch) for _, indices in order.remaining())

    def start_worker(self, number: int) -> None:
        self._maker.start_worker(number, self._workers, self.order.epoch if self.order else 0)

    def __getitem__(self, task: tuple[Indices, int]) -> tuple[Any, list[float]]:
        return _made_here(self._maker, *task)


def _as_it_is(batch: Any) -> Any:
    return batch
