"""Pinning each slot's mapping once, so that a GPU can copy straight from the workers' shared memory."""

import contextlib
import functools
import os
import weakref
from typing import Any

from feedline.client.device.backends import Backend, backend_of
from feedline.core.errors import warn
from feedline.system import shm

_WORTH_PINNING_BYTES = 1 << 17


class Pins:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._is_pinned: weakref.WeakKeyDictionary[shm.Mapping, bool] = weakref.WeakKeyDictionary()
        self._has_warned = False

    def pin(self, mapping: shm.Mapping) -> bool:
        """Returns whether the mapping is pinned. It then stays so until just before it is unmapped."""
        if mapping in self._is_pinned:
            return self._is_pinned[mapping]
        backend = backend_of(self._device)
        if not backend.can_pin or mapping.size < _WORTH_PINNING_BYTES:
            return False
        refusal = backend.pin(mapping.address, mapping.size)
        if not refusal:
            mapping.before_unmapping.append(functools.partial(_unpin, backend, mapping.address, os.getpid()))
        self._is_pinned[mapping] = not refusal
        if refusal and not self._has_warned:
            self._has_warned = True
            warn(
                f"CUDA refused to pin the workers' shared memory ({refusal}), so batches are copied once more on their "
                "way to the GPU. If memory is short, lower the batch size or the prefetching; and check ulimit -l."
            )
        return not refusal

    def wait_for_all_copies(self) -> None:
        backend_of(self._device).wait_for_all_copies()


def _unpin(backend: Backend, address: int, pid: int) -> None:
    if os.getpid() == pid:  # A forked child cannot use CUDA, and has pinned nothing.
        with contextlib.suppress(RuntimeError):  # CUDA has failed for good, which the trainer's own calls report.
            backend.unpin(address)
