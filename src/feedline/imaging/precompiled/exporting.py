"""Taking a module's machine code out of Numba's cache."""

import os
import sys
from types import ModuleType
from typing import Any

import llvmlite
import numba
from numba.core.compiler_lock import global_compiler_lock

from feedline.imaging import kernel_cache
from feedline.imaging.precompiled import entry, linking, loading
from feedline.storage import machine_code


def exported(module: ModuleType) -> machine_code.Code:
    compilers = machine_code.compilers()
    if numba.__version__ not in compilers[0] or llvmlite.__version__ not in compilers[1]:
        raise ValueError("Numba has been upgraded since it was imported.")
    if numba.config.CPU_NAME is not None or numba.config.CPU_FEATURES is not None:
        raise ValueError("Numba's configuration names another processor.")
    if numba.config.DISABLE_JIT:
        raise ValueError("Numba has compiled nothing.")
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    sources = kernel_cache.sources_of(module.__name__, __name__, loading.__name__)
    return machine_code.Code(
        kernels={name: _function(value) for name, value in public.items() if _is_a_kernel(value)},
        constants={name: value for name, value in public.items() if type(value) in (bool, int)},
        sources={_path_of(name): machine_code.digest(source.encode()) for name, source in sources.items()},
        compilers=compilers,
    )


def _is_a_kernel(value: Any) -> bool:
    return numba.extending.is_jitted(value) and not value.targetoptions.get("no_cpython_wrapper")


def _function(kernel: Any) -> machine_code.Function:
    # Only the cache has the object file, since Numba drops its own copy once it has loaded one from there.
    [compiled], cache = kernel.overloads.values(), kernel._cache
    key = cache._index_key(compiled.signature, kernel.targetctx.codegen())
    (_, _, (object_file, _)), descriptor, *_ = cache._cache_file.load(key)
    with global_compiler_lock:
        return linking.linked(
            [object_file, entry.object_file(kernel.targetctx, descriptor, kernel.__name__)], entry.NAME
        )


def _path_of(module: str) -> str:
    return os.path.relpath(str(sys.modules[module].__file__), machine_code.PACKAGE)
