"""Mapping saved machine code into this process, as built-in functions."""

import builtins
import ctypes
import mmap
import struct
import types

import numpy as np

from feedline.storage.machine_code import Code, Function

_METH_FASTCALL = 0x80


class _PyMethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def loaded(code: Code) -> types.SimpleNamespace:
    """Raises `ValueError` if the code needs a symbol that neither Python nor the C library has."""
    return types.SimpleNamespace(
        **code.constants, **{name: _builtin(name, each) for name, each in code.kernels.items()}
    )


def _address_of(symbol: str, process: ctypes.PyDLL) -> int:
    if symbol.startswith("PyExc_"):  # In C this is a variable that points to the class. Numba means the class itself.
        return id(getattr(builtins, symbol.removeprefix("PyExc_")))
    return ctypes.addressof(ctypes.c_char.in_dll(process, symbol))


def _builtin(name: str, function: Function) -> object:
    process = ctypes.PyDLL(None)
    memory = mmap.mmap(-1, len(function.content), mmap.MAP_PRIVATE)
    memory.write(function.content)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for offset, symbol, addend in function.addresses:
        struct.pack_into("<q", memory, offset, (_address_of(symbol, process) if symbol else start) + addend)
    if process.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(len(memory)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError("This process may not map code.")
    definition = _PyMethodDef(name.encode(), start + function.entry, _METH_FASTCALL)
    # A function reads its definition even as it is destroyed, and a thread may be in its code as Python exits.
    process.Py_IncRef(ctypes.py_object((definition, memory)))
    process.PyCFunction_NewEx.restype = ctypes.py_object
    return process.PyCFunction_NewEx(ctypes.byref(definition), ctypes.py_object(np.ndarray), None)
