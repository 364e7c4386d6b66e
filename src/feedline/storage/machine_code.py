"""The files that hold compiled kernels, and the checks that keep stale or damaged code from being loaded."""

import contextlib
import functools
import hashlib
import importlib.util
import itertools
import os
import re
import sys
from pathlib import Path

import msgspec
import numpy as np

PACKAGE = Path(__file__).parents[1]
_TARGET_VARIABLES = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "flags")
_DIGEST_LENGTH = 64
_NEWEST_KNOWN_NUMBA = 0, 68
"""Saved code relies on the layout of Numba's internals, where a change could crash and not just fail. So a newer Numba
runs the kernels itself, until this has been raised and tests/imaging pass.
"""


class Function(msgspec.Struct):
    """Machine code and its constants, laid out for any address."""

    content: bytes
    entry: int
    """The offset at which a call from Python starts."""
    addresses: list[tuple[int, str, int]]
    """Each 64-bit address to fill in: its offset, a symbol of the process or "" for `content`, and a number to add."""


class Code(msgspec.Struct):
    """All that a module's stand-in is made of."""

    kernels: dict[str, Function]
    constants: dict[str, bool | int]
    sources: dict[str, str]
    """The digest of every file that the code was made from, by its path in the package."""
    compilers: list[str]


def is_supported() -> bool:
    """Whether code can be saved here. Code for a processor that the user has named is left to Numba's own cache."""
    is_x86_linux = sys.platform == "linux" and os.uname().machine == "x86_64"
    if not is_x86_linux or any(variable in os.environ for variable in _TARGET_VARIABLES):
        return False
    version = re.search(r'"version": "(\d+)\.(\d+)', compilers()[0])
    return version is not None and (int(version[1]), int(version[2])) <= _NEWEST_KNOWN_NUMBA


def read(module: str) -> Code:
    """Raises `LookupError` unless there is a file that is intact and matches the sources and compilers on disk."""
    for path in _paths(module) if is_supported() else ():
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            content = path.read_bytes()
            checksum, content = content[:_DIGEST_LENGTH], content[_DIGEST_LENGTH:]
            if checksum.decode() == digest(content) and _is_current(code := msgspec.msgpack.decode(content, type=Code)):
                return code
    raise LookupError(module)


def write(module: str, code: Code) -> None:
    """Replaces the module's file in the first folder that allows it."""
    content = msgspec.msgpack.encode(code)
    for path in _paths(module):
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(digest(content).encode() + content)
                draft.replace(path)
                return
            finally:
                draft.unlink(missing_ok=True)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def compilers() -> list[str]:
    """The files in which Numba and llvmlite state their versions. Reading them needs no import."""
    specs = map(importlib.util.find_spec, ("numba", "llvmlite"))
    return [Path(spec.origin).with_name("_version.py").read_text("utf-8") for spec in specs if spec and spec.origin]


def _is_current(code: Code) -> bool:
    sources = {file: digest((PACKAGE / file).read_text("utf-8").encode()) for file in code.sources}
    return code.sources == sources and code.compilers == compilers()


def _paths(module: str) -> list[Path]:
    """Where the module's file may be: where the user wants Numba's cache, or else in the folders that Numba tries."""
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folders = [Path(chosen)] if chosen else [PACKAGE / "__pycache__", Path(users, "numba")]
    return [folder / f"{module}.{_installation()}.code" for folder in folders]


@functools.cache
def _installation() -> str:
    """A digest that differs between the processors, interpreters and installations that may share a folder."""
    with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
        first_processor = list(itertools.takewhile(str.strip, file))
    fields = [line for line in first_processor if line.partition(":")[0].strip() in _PROCESSOR_FIELDS]
    if len(fields) != len(_PROCESSOR_FIELDS):
        raise LookupError("/proc/cpuinfo does not describe the processor")
    # NumPy asks the processor itself, which under an emulator has other features than /proc shows.
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return digest(ascii([fields, features, sys.version, sys.abiflags, np.__version__, PACKAGE]).encode())[:16]
