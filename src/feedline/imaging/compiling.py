"""The decorators that compile kernels with Numba, and the types of their signatures."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from feedline.imaging import kernel_cache
from feedline.system import compile_notice
from feedline.system.machine import gc_paused

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

Pointer = Any
READ_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
BYTES = numba.uint8[::1]
# Casts to machine integers inside a kernel. The type checker sees their results as Python's `int`.
int16, int64, uint32 = cast(tuple[Callable[[Any], int], ...], (np.int16, np.int64, np.uint32))
float32 = cast(Callable[[Any], float], np.float32)


def step(function: _Function) -> _Function:
    """Declares a helper that is inlined into kernels, and cannot be called from Python."""
    return cast(_Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel(signature: Any) -> Callable[[_Function], _Function]:
    """Compiles a kernel at import, for one signature, since Numba's cache can mix up several that are saved at once.

    A kernel takes arrays, numbers and tuples of numbers, returns a number or nothing, and raises no error of its own.
    Call it through `imaging/precompiled/`, which spares the caller the import of Numba.
    """

    def compile_now(function: _Function) -> _Function:
        # Numba makes millions of objects, and garbage collection would take a fifth of its time.
        with gc_paused(), event.install_listener("numba:compile", _CompileListener()):
            # If the cache is read-only, full or corrupt, the kernel is compiled without it below.
            with contextlib.suppress(Exception):
                function.__qualname__ = name = kernel_cache.versioned_name(function.__module__, function.__name__)
                compiled = numba.njit(signature, nogil=True, cache=True, **_OPTIONS)(function)
                if compiled.stats.cache_misses:
                    kernel_cache.remove_outdated(compiled.stats.cache_path, name)
                return cast(_Function, compiled)
            return cast(_Function, numba.njit(signature, nogil=True, **_OPTIONS)(function))

    return compile_now


class _CompileListener(event.Listener):  # type: ignore[misc]
    """Reports that compiling is under way. Numba calls it on a cache miss, with nested calls for a kernel's steps."""

    def __init__(self) -> None:
        self._depth = 0

    def on_start(self, _: object) -> None:
        self._depth += 1
        compile_notice.report(True)

    def on_end(self, _: object) -> None:
        self._depth -= 1
        compile_notice.report(self._depth > 0)
