"""The calls that differ between devices. Every call into CUDA is in this file."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import torch

from feedline.core.errors import OptionError

_PORTABLE = 1
"""`cudaHostRegisterPortable`: the memory counts as pinned for every GPU."""


class Event(Protocol):
    def query(self) -> bool:
        """Whether the copies before this event have finished."""

    def synchronize(self) -> None:
        """Waits until they have."""


class _Finished:
    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """There is nothing to wait for."""


class Backend:
    """A device whose copies have finished when they return: the CPU, and accelerators other than CUDA."""

    can_pin = False

    def __init__(self, device: Any) -> None:
        self.device = device

    def copying(self) -> contextlib.AbstractContextManager[None]:
        """Returns the context for `copy` and `record`."""
        return contextlib.nullcontext()

    def copy(self, tensor: Any) -> Any:
        """Starts a copy to the device, and returns its result."""
        return tensor.to(self.device, copy=True)

    def record(self) -> Event:
        """Returns an event that follows the copies that have been started."""
        return _Finished()

    def hand_over(self, event: Event, copies: Sequence[Any]) -> None:
        """Makes the copies before `event` safe for the caller to use."""
        event.synchronize()

    def pin(self, address: int, size: int) -> str:
        """Pins host memory in place. Returns the reason if that is refused, and otherwise an empty text."""
        return "this device has no pinned memory"

    def unpin(self, address: int) -> None:
        """Undoes `pin`, once no copy can be reading that memory."""

    def wait_for_all_copies(self) -> None:
        """Waits for every copy that anyone in this process has started."""


class Cuda(Backend):
    """Copies on a side stream, so that they overlap with the kernels on the trainer's stream."""

    can_pin = True

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)

    @contextlib.contextmanager
    def copying(self) -> Iterator[None]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def copy(self, tensor: Any) -> Any:
        if type(tensor) is torch.Tensor:  # Pinning could lose a subclass.
            # A copy from pageable memory would block. This does nothing to a tensor in a pinned slot.
            with contextlib.suppress(RuntimeError):
                tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def record(self) -> Event:
        event: Event = self._stream.record_event()
        return event

    def hand_over(self, event: Event, copies: Sequence[Any]) -> None:
        current = torch.cuda.current_stream(self.device)
        current.wait_event(event)
        for copy in copies:
            copy.record_stream(current)  # Or the side stream could reuse its memory while a queued step still reads it.

    def pin(self, address: int, size: int) -> str:
        with torch.cuda.device(self.device):
            runtime = torch.cuda.cudart()
            if not int(error := runtime.cudaHostRegister(address, size, _PORTABLE)):
                return ""
            self._clear_last_error()
        return str(runtime.cudaGetErrorString(error))

    def unpin(self, address: int) -> None:
        with torch.cuda.device(self.device):
            self.wait_for_all_copies()
            if int(torch.cuda.cudart().cudaHostUnregister(address)):
                self._clear_last_error()

    def wait_for_all_copies(self) -> None:
        for index in range(torch.cuda.device_count()):
            if torch._C._cuda_hasPrimaryContext(index):  # Touching any other GPU would allocate a context on it.
                torch.cuda.synchronize(index)

    def _clear_last_error(self) -> None:
        """The thread's next kernel launch raises CUDA's last error and clears it, so it must not be the trainer's."""
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=self.device)


def checked_device(name: str) -> Any:
    """Returns the `torch.device`, or raises `OptionError`. It does not initialize CUDA, so the caller may yet fork."""
    try:
        device = torch.device(name)
        if device.type != "cuda":
            torch.empty(0, device=device)
            return device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise OptionError(f'PyTorch cannot use device="{name}": {reason}. Pass "cuda", "cuda:0" or "cpu".') from None
    if not (count := torch.cuda.device_count()):
        cause = "finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        if not torch.backends.cuda.is_built():
            cause = "was built without CUDA. Install a build that has it"
        raise OptionError(f'device="{name}" needs CUDA, and PyTorch {torch.__version__} {cause}, or pass device="cpu".')
    if int(name.partition(":")[2] or 0) >= count:  # `device.index` wraps around at 128.
        raise OptionError(
            f'There is no device="{name}": this process sees {count} GPU{"s" * (count > 1)}, numbered from 0. Check '
            'CUDA_VISIBLE_DEVICES. With several ranks, pass the local rank, or "cuda" for the current device.'
        )
    return device


def backend_of(device: Any) -> Backend:
    """A CUDA device with no index means the one that is current now, as it does for `Tensor.to`."""
    if device.type != "cuda":
        return Backend(device)
    return _cuda(torch.cuda.current_device() if device.index is None else device.index)


@functools.cache
def _cuda(index: int) -> Cuda:
    """All loaders share a GPU's side stream, since torch keeps a separate pool of memory for each stream."""
    return Cuda(torch.device("cuda", index))
