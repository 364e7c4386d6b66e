"""How kernels are compiled.

Numba keys its cache on the kernel's own file, so after a change to a step in another file, touch the kernel's too.
The Makefile does.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from feedline.core.machine import no_collecting

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

Pointer = Any
READ_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
BYTES = numba.uint8[::1]
# Casts. Within a kernel they give machine integers, which for a type checker are Python's.
int16, int64, uint32 = cast(tuple[Callable[[Any], int], ...], (np.int16, np.int64, np.uint32))
float32 = cast(Callable[[Any], float], np.float32)


def step(function: _Function) -> _Function:
    """A part of a kernel, not callable from Python."""
    return cast(_Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel(signature: Any) -> Callable[[_Function], _Function]:
    """Compiles at import, for one signature: Numba's cache can mix up several that are saved at once."""

    def compile_now(function: _Function) -> _Function:
        with no_collecting():  # Numba makes millions of objects, and searching them takes a fifth of its time.
            try:
                return cast(_Function, numba.njit(signature, nogil=True, cache=True, **_OPTIONS)(function))
            except Exception:
                # No writable cache folder, a full disk or a torn cache file costs time, not the run.
                return cast(_Function, numba.njit(signature, nogil=True, **_OPTIONS)(function))

    return compile_now
