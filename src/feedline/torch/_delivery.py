"""The last step of a `DataLoader`'s batch: to its `device`, into pinned memory, or neither."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from feedline.client.device.backends import checked_device
from feedline.client.device.pinning import Pins
from feedline.client.device.pixels import Pixels
from feedline.client.device.sink import Sink
from feedline.core import checks
from feedline.core.scaling import Deferred, Scaling
from feedline.torch._folder_batches import FolderBatches


def device_name(device: object) -> str | None:
    """Returns the option in standard form. Raises `OptionError` if this process cannot use that device."""
    if name := checks.checked("device", device, checks.optional(checks.device)):
        checked_device(name)
    return name


def can_pin() -> bool:
    return bool(getattr(torch, "accelerator", torch.cuda).is_available() and not torch.backends.mps.is_available())


def on_device(batches: Iterator[Any], device: str | None) -> Iterator[Any]:
    """For the batches of torch's own iterator."""
    return batches if device is None else map(Sink(device).moved, batches)


class Delivery:
    """Feedline's workers deliver through `sink` or `pins` themselves, since that lets them use their slots."""

    def __init__(self, device: str | None, pin_memory: bool) -> None:
        self.sink = Sink(device) if device else None
        self._is_pinning = pin_memory and not device and can_pin()
        self.pins = Pins(torch.device("cuda")) if self._is_pinning and torch.cuda.is_available() else None
        self._gets_arrays = False

    def adapted(self, fused: FolderBatches | None) -> FolderBatches | None:
        """Returns what Feedline's workers are to run in place of `fused`. With a device, they stop at uint8."""
        self._gets_arrays = fused is not None
        if self.sink and fused:
            fused, scaling = fused.without_normalizing()
            self.sink.prepare = functools.partial(_as_tensors, scaling)
        elif self.sink:
            self.sink.prepare = None
        return fused

    def finished(self, batch: Any, is_from_workers: bool) -> Any:
        if self.sink:
            if is_from_workers:
                return batch
            self.sink.prepare = None
            return self.sink.moved(batch)
        if self._gets_arrays and is_from_workers:
            batch = list(map(torch.from_numpy, batch))
        return pinned(batch) if self._is_pinning else batch  # It leaves the tensors in a pinned slot where they are.

    def close(self) -> None:
        if self.sink:
            self.sink.release_all()


def _as_tensors(scaling: Scaling, batch: Any, _: Deferred) -> list[Any]:
    images, labels = map(torch.from_numpy, batch)
    return [Pixels(images, scaling), labels]
