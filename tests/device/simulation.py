"""A stand-in for the part of CUDA that Feedline calls, whose copies run as late as CUDA would allow.

Like a DMA engine, a copy knows only the address of its source, and keeps no Python object of it alive.
"""

import collections
import contextlib
import ctypes
import inspect
import types
from pathlib import Path

import torch

POISON = 0xAB


class Stream:
    def __init__(self, gpu, device):
        self.gpu, self.device, self.pending, self.queued = gpu, torch.device(device), collections.deque(), 0

    def start(self, source, keep=None):
        """The source must be dense. Until the copy has run, its result is filled with POISON."""
        result = torch.empty_like(source)
        result.untyped_storage().fill_(POISON)
        self.pending.append((result, source.data_ptr(), source.numel() * source.element_size(), keep))
        self.queued += 1
        return result

    def run(self, until):
        while self.queued - len(self.pending) < until:
            result, address, size, _ = self.pending.popleft()
            ctypes.memmove(result.data_ptr(), address, size)

    def record_event(self):
        at = self.queued
        return types.SimpleNamespace(
            query=lambda: self.queued - len(self.pending) >= at, synchronize=lambda: self.run(at)
        )

    def wait_event(self, event):
        if not self.gpu.lags:  # The kernels that follow really run at once, so they need the data now.
            event.synchronize()


class Gpu:
    def __init__(self):
        self.lags = False
        """Whether copies wait for a synchronization. Then nothing may be computed from their results before that."""
        self.refuses_to_pin, self.has_an_error = False, False
        self.current, self.count, self.synchronizations = 0, 2, 0
        self.streams = [Stream(self, f"cuda:{index}") for index in range(self.count)]
        self.active = None
        self.registered, self.registrations, self.misuses = {}, [], []
        self.copies = []
        """For each copy, its type and shape, its stream, and whether it came straight from a registered mapping."""
        self.recorded = []

    def install(self, monkeypatch):
        real_to, real_ones = torch.Tensor.to, torch.ones

        def to(tensor, *arguments, **options):
            if not (arguments and str(arguments[0]).startswith("cuda")):
                return real_to(tensor, *arguments, **options)
            return self.copy(tensor, arguments[0]) if options.get("non_blocking") else tensor

        def ones(*shape, device=None):
            if device is not None:
                self.launch()
            return real_ones(*shape)

        replacements = {
            "is_available": lambda: True,
            "device_count": lambda: self.count,
            "current_device": lambda: self.current,
            "current_stream": lambda device: self.streams[device.index],
            "synchronize": self.synchronize,
            "device": lambda device: contextlib.nullcontext(),
            "Stream": self.new_stream,
            "stream": self.using,
            "cudart": lambda: self,
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(torch.cuda, name, checked_against(getattr(torch.cuda, name), replacement))
        monkeypatch.setattr(getattr(torch, "accelerator", torch.cuda), "is_available", lambda: True)
        monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda index: True, raising=False)
        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.Tensor, "to", to)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda each: each if self.is_registered(each) else each.clone())
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda each, stream: self.recorded.append(stream))

    def launch(self):
        had_an_error, self.has_an_error = self.has_an_error, False
        if had_an_error:
            raise RuntimeError("CUDA error: out of memory")

    def new_stream(self, device):
        self.streams.append(Stream(self, device))
        return self.streams[-1]

    @contextlib.contextmanager
    def using(self, stream):
        self.active = stream
        try:
            yield
        finally:
            self.active = None

    def is_registered(self, tensor):
        return any(0 <= tensor.data_ptr() - start < size for start, size in self.registered.items())

    def copy(self, tensor, device):
        self.launch()
        stream = self.active or self.streams[torch.device(device).index or 0]
        is_direct = self.is_registered(tensor)
        self.copies.append(
            types.SimpleNamespace(dtype=tensor.dtype, shape=tuple(tensor.shape), stream=stream, is_direct=is_direct)
        )
        # torch protects its own pinned memory until the copy has run, and CUDA stages pageable memory at once.
        staged = None if is_direct else tensor.clone()
        return stream.start(tensor if is_direct else staged, keep=staged)

    def synchronize(self, index=0):
        self.synchronizations += index == 0
        for stream in self.streams:
            if stream.device.index == index:
                stream.run(stream.queued)

    def cudaHostRegister(self, address, size, flags):
        self.registrations.append(address)
        if address in self.registered:
            self.misuses.append("registered twice")
        if self.refuses_to_pin:
            self.has_an_error = True
            return 2
        self.registered[address] = size
        return 0

    def cudaHostUnregister(self, address):
        size = self.registered.pop(address)
        if f"\n{address:x}-" not in Path("/proc/self/maps").read_text():
            self.misuses.append("unregistered after it was unmapped")
        if any(0 <= source - address < size for stream in self.streams for _, source, _, _ in stream.pending):
            self.misuses.append("unregistered during a copy")
            for stream in self.streams:
                stream.pending.clear()
        return 0

    def cudaGetErrorString(self, error):
        return {2: "out of memory"}[error]


def checked_against(real, replacement):
    """Each call must also fit the signature of the installed torch's own function."""
    signature = inspect.signature(real)

    def call(*arguments):
        signature.bind(*arguments)
        return replacement(*arguments)

    return call
