"""The code through which Python calls a kernel without Numba: it checks the arguments and releases the GIL.

It also has the two functions of Numba's runtime that a kernel needs for `np.empty`.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.np.numpy_support import as_dtype

NAME = "entry"
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES = _I8.as_pointer()
_OBJECT_HEAD = ir.ArrayType(_I8, object.__basicsize__)
# These two are the first fields of NumPy's PyArray_Descr and PyArrayObject, which are part of its ABI.
_DTYPE = ir.LiteralStructType([_OBJECT_HEAD, _BYTES, _I8, _I8, _I8])
_TYPE_CODE, _BYTE_ORDER = 3, 4
_ARRAY = ir.LiteralStructType(
    [_OBJECT_HEAD, _BYTES, _I32, _I64.as_pointer(), _I64.as_pointer(), _BYTES, _DTYPE.as_pointer(), _I32]
)
_DATA, _DIMENSIONS, _SHAPE, _STRIDES, _DESCR, _FLAGS = 1, 2, 3, 4, 6, 7
_LAYOUT_FLAGS, _WRITEABLE = {"A": 0, "C": 1, "F": 2}, 0x400
_MEMINFO_BYTES = 64


def object_file(context: Any, descriptor: Any, name: str) -> bytes:
    """Compiles the entry of the kernel that Numba's function descriptor describes."""
    module = context.create_module(name)
    _Entry(context, module, name).define(descriptor)
    _define_allocation(module)
    machine = binding.Target.from_triple(module.triple).create_target_machine(
        reloc="static", codemodel="large", jit=True
    )
    return bytes(machine.emit_object(binding.parse_assembly(str(module))))


class _Entry:
    """Builds a `METH_FASTCALL` function. Its `self` is the type `np.ndarray`."""

    def __init__(self, context: Any, module: Any, name: str) -> None:
        self._context, self._name = context, name
        self._object = context.get_argument_type(types.pyobject)
        signature = ir.FunctionType(self._object, [self._object, self._object.as_pointer(), _I64])
        function = ir.Function(module, signature, NAME)
        self._self, self._arguments, self._count = function.args
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._python = context.get_python_api(self._builder)

    def define(self, descriptor: Any) -> None:
        builder, python, kinds = self._builder, self._python, descriptor.argtypes
        self._require(builder.icmp_signed("==", self._count, _I64(len(kinds))), f"takes {len(kinds)} arguments")
        values = [self._argument(number, kind) for number, kind in enumerate(kinds)]
        kernel = self._context.declare_function(builder.module, descriptor)
        # A kernel with no array is over in nanoseconds, and getting the GIL back could take far longer.
        thread = python.save_thread() if any(isinstance(kind, types.Array) for kind in kinds) else None
        status, result = self._context.call_conv.call_function(builder, kernel, descriptor.restype, kinds, values)
        if thread is not None:
            python.restore_thread(thread)
        # Our kernels raise nothing themselves, so only `np.empty` can fail.
        self._require(status.is_ok, "cannot allocate its scratch memory", "MemoryError")
        builder.ret(python.from_native_return(descriptor.restype, result, None))

    def _require(self, condition: Any, what: str, error: str = "TypeError") -> None:
        with self._builder.if_then(self._builder.not_(condition), likely=False):
            self._python.err_set_string(f"PyExc_{error}", f"The kernel {self._name} {what}.")
            self._builder.ret(self._object(None))

    def _argument(self, number: int, kind: Any) -> Any:
        given = self._builder.load(self._builder.gep(self._arguments, [_I64(number)]))
        if isinstance(kind, types.Array):
            return self._array(given, kind, f"takes the type {kind} as argument {number + 1}")
        native = self._python.to_native_value(kind, given)
        with self._builder.if_then(native.is_error, likely=False):
            self._builder.ret(self._object(None))
        return native.value

    def _array(self, given: Any, kind: Any, expected: str) -> Any:
        """Views the array with no reference count, since the caller holds it until the kernel returns."""
        builder = self._builder
        is_instance = _call(builder, "PyObject_IsInstance", _I32, given, self._self)
        self._require(builder.icmp_signed("==", is_instance, _I32(1)), expected)
        array = builder.bitcast(given, _ARRAY.as_pointer())

        def field(number: int, of: Any = array) -> Any:
            return builder.load(cgutils.gep_inbounds(builder, of, 0, number))

        dtype, flags = as_dtype(kind.dtype), _I32(_LAYOUT_FLAGS[kind.layout] | _WRITEABLE * kind.mutable)
        fits = cgutils.false_bit
        for code in (code for code in np.typecodes["All"] if np.dtype(code) == dtype):
            fits = builder.or_(fits, builder.icmp_signed("==", field(_TYPE_CODE, field(_DESCR)), _I8(ord(code))))
        for condition in (
            builder.icmp_signed("!=", field(_BYTE_ORDER, field(_DESCR)), _I8(ord(">"))),
            builder.icmp_signed("==", field(_DIMENSIONS), _I32(kind.ndim)),
            builder.icmp_signed("==", builder.and_(field(_FLAGS), flags), flags),
        ):
            fits = builder.and_(fits, condition)
        self._require(fits, expected)
        shape, strides = (
            [builder.load(builder.gep(field(number), [_I64(axis)])) for axis in range(kind.ndim)]
            for number in (_SHAPE, _STRIDES)
        )
        view = self._context.make_array(kind)(self._context, builder)
        data = builder.bitcast(field(_DATA), view.data.type)
        self._context.populate_array(
            view, data=data, shape=shape, strides=strides, itemsize=dtype.itemsize, meminfo=None
        )
        return view._getvalue()


def _define_allocation(module: Any) -> None:
    """An allocation is one block: Numba's `MemInfo`, which starts with its reference count, and then the data."""
    allocate = ir.Function(module, ir.FunctionType(_BYTES, [_I64, _I32]), "NRT_MemInfo_alloc_aligned")
    builder = ir.IRBuilder(allocate.append_basic_block())
    size, alignment = allocate.args[0], builder.zext(allocate.args[1], _I64)
    block = _call(builder, "malloc", _BYTES, builder.add(builder.add(size, alignment), _I64(_MEMINFO_BYTES)))
    with builder.if_then(cgutils.is_not_null(builder, block)):
        end = builder.add(builder.ptrtoint(block, _I64), builder.add(alignment, _I64(_MEMINFO_BYTES)))
        data = builder.and_(end, builder.neg(alignment))
        # The fields are the count, the destructor and its argument, the data, its size and the allocator.
        for number, value in enumerate([_I64(1), _I64(0), _I64(0), data, size, _I64(0)]):
            builder.store(value, builder.gep(builder.bitcast(block, _I64.as_pointer()), [_I64(number)]))
    builder.ret(block)

    release = ir.Function(module, ir.FunctionType(ir.VoidType(), [_BYTES]), "NRT_MemInfo_call_dtor")
    builder = ir.IRBuilder(release.append_basic_block())
    _call(builder, "free", ir.VoidType(), release.args[0])
    builder.ret_void()


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Calls a function of Python or of the C library."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
