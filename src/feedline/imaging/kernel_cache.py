"""Names for compiled kernels in Numba's cache that change whenever the machine code could.

Numba notices a change only in a kernel's own file. It also keeps all processors' code under one index, which nodes
that share a file system can mix up when they save at the same time. It names a cache file after the function, so a
kernel's name is extended with one digest of all its code and one of the processor.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator

import llvmlite
import numba
from llvmlite import binding


def versioned_name(module: str, name: str) -> str:
    """The name under which the kernel `name` of the imported `module` is cached."""
    code = _digest(list(sources_of(module).values()), numba.__version__, llvmlite.__version__)
    return f"{name}__{code}__{_processor()}"


def sources_of(*imported: str) -> dict[str, str]:
    """The source of these modules and of every module of ours that they can reach, by name."""
    modules = list(imported)
    for each in modules:  # The list grows during the loop.
        modules += [reached for reached in _read(each)[1] if reached not in modules]
    return {each: _read(each)[0] for each in sorted(modules)}


def remove_outdated(folder: str, versioned: str) -> None:
    """Deletes the cache files of this kernel's other versions. This version's files for other processors stay."""
    name, code, _ = versioned.split("__")
    with contextlib.suppress(OSError):
        for file in os.listdir(folder):
            if f".{name}__" in file and f".{name}__{code}__" not in file:
                os.unlink(os.path.join(folder, file))


@functools.cache
def _read(module: str) -> tuple[str, list[str]]:
    """A module's source, and the modules of ours that it imports. Cached, since the file may be replaced later."""
    source = inspect.getsource(sys.modules[module])
    ours = {name for name in _imported_names(source) if name.startswith("feedline.") and name in sys.modules}
    return source, sorted(ours)


def _imported_names(source: str) -> Iterator[str]:
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in sys.modules else str(node.module)


@functools.cache
def _processor() -> str:
    chosen = numba.config.CPU_NAME, numba.config.CPU_FEATURES, bool(numba.config.ENABLE_AVX)
    return _digest(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), chosen)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
