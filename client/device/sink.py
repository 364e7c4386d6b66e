"""Copying batches to a device, and keeping their memory on the host unchanged until each copy has finished."""

import collections
import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.client.batch_source import Batch
from feedline.client.device.backends import Backend, Event, backend_of, checked_device
from feedline.client.device.pinning import Pins
from feedline.client.device.pixels import Pixels
from feedline.client.device.structure import is_movable, mapped
from feedline.core.scaling import NOTHING_DEFERRED, Deferred
from feedline.protocol import tensors
from feedline.protocol.batch_layout import SMALL_BYTES

Prepare = Callable[[Batch, Deferred], Batch]
"""Turns a batch as it was made into one of tensors and `Pixels` in the same memory."""


class Transfer(NamedTuple):
    """A batch on its way to the device."""

    batch: Batch
    backend: Backend
    event: Event
    copies: list[Any]
    stays_in_part: bool
    """Whether the batch has values that were not copied, and that may lie in its slot."""


class Sink:
    """`send` starts a batch's copies, and `receive` returns the batch. On CUDA, neither waits for the device."""

    def __init__(self, device: str, prepare: Prepare | None = None) -> None:
        self._device, self.prepare = checked_device(device), prepare
        self.pins = Pins(self._device)
        self._in_flight: collections.deque[tuple[Event, list[Any]]] = collections.deque()
        """The tensors that copies may still be reading. While one is here, so is the lease on its slot."""
        self._pid = os.getpid()

    def send(self, batch: Batch, deferred: Deferred = NOTHING_DEFERRED) -> Transfer:
        self.release_finished()
        backend, sources, copies, left = backend_of(self._device), [], [], []

        def start(value: Any) -> Any:
            tensor = value.values if isinstance(value, Pixels) else value
            if not tensors.is_ordinary(tensor) or tensor.requires_grad:
                left.append(value)  # If it has a `to` method, `receive` calls that.
                return value
            sources.append(tensor)
            copies.append(backend.copy(tensor))
            return copies[-1] if tensor is value else dataclasses.replace(value, values=copies[-1])

        # A batch that is sent in inference mode may be received outside it, and must then be fit for autograd.
        with torch.inference_mode(False), backend.copying():
            try:
                batch = mapped(self.prepare(batch, deferred) if self.prepare else batch, start)
            finally:
                self._in_flight.append((event := backend.record(), sources))
        return Transfer(batch, backend, event, copies, not all(map(_is_small, left)))

    def receive(self, transfer: Transfer) -> Batch:
        transfer.backend.hand_over(transfer.event, transfer.copies)
        self.release_finished()
        device = backend_of(self._device).device  # The current device may have changed since the batch was sent.
        return mapped(transfer.batch, lambda value: _finished(value, device))

    def moved(self, batch: Batch, deferred: Deferred = NOTHING_DEFERRED) -> Batch:
        return self.receive(self.send(batch, deferred))

    def release_finished(self) -> None:
        """Lets go of the memory whose copies have finished."""
        while self._in_flight and self._in_flight[0][0].query():
            self._in_flight.popleft()

    def release_all(self) -> None:
        """Waits for the copies, and lets go of their memory."""
        while self._in_flight and os.getpid() == self._pid:
            self._in_flight[0][0].synchronize()
            self._in_flight.popleft()


def _is_small(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "O" and value.nbytes < SMALL_BYTES


def _finished(value: Any, device: Any) -> Any:
    """This does nothing to a tensor that `send` has copied."""
    result = value.to(device) if is_movable(value) else None
    return value if result is None else result  # Some classes move themselves in place.
