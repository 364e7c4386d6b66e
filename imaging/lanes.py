"""What the kernels need that Numba lacks: raw pointers, and four float32 lanes for one RGB pixel and a spare.

Pointers compile in half the time that arrays take. The lanes are needed because LLVM's vectorizer cannot see across
a pixel's channels when their address comes from a table. They are generic LLVM vectors, which become SSE, AVX or
NEON as the host allows. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_FLOATS = ir.VectorType(ir.FloatType(), 4)
_INTS = ir.VectorType(ir.IntType(32), 4)
_BYTES = ir.VectorType(ir.IntType(8), 4)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, registry: Any, numba_type: Any) -> None:
        super().__init__(registry, numba_type, _FLOATS)


register_model(_LanesType)(_LanesModel)
_LANES = _LanesType(name="feedline_lanes")


def _pointer(_typing: Any, base: Any, offset: Any, kind: Any) -> Any:
    """A pointer to values of `kind`, `offset` bytes into an array or past another pointer."""
    result = types.CPointer(kind.dtype)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        start = args[0]
        if isinstance(base, types.Array):
            start = context.make_array(base)(context, builder, start).data
        moved = builder.gep(builder.bitcast(start, ir.IntType(8).as_pointer()), [args[1]])
        return builder.bitcast(moved, context.get_value_type(result))

    return result(base, types.intp, kind), emit


def _float_bits(_typing: Any, _value: Any) -> Any:
    """The bits of a float32, as an int32."""
    return types.int32(types.float32), lambda _c, builder, _s, args: builder.bitcast(args[0], ir.IntType(32))


def _halves(_typing: Any) -> Any:
    """0.5 in each lane: a sum that starts here is rounded by `store_bytes`."""
    return _LANES(), lambda *_: ir.Constant(_FLOATS, [0.5] * 4)


def _add_weighted(_typing: Any, total: Any, row: Any, _at: Any, _weight: Any) -> Any:
    """`total + row[at:at + 4] * weight`, never fused, so that every host rounds alike."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pixel = builder.load(builder.bitcast(builder.gep(args[1], [args[2]]), _FLOATS.as_pointer()), align=4)
        single = builder.insert_element(ir.Constant(_FLOATS, None), args[3], ir.IntType(32)(0))
        spread = builder.shuffle_vector(single, single, ir.Constant(_INTS, None))
        return builder.fadd(args[0], builder.fmul(pixel, spread))

    return _LANES(total, row, types.intp, types.float32), emit


def _store_bytes(_typing: Any, row: Any, _at: Any, value: Any) -> Any:
    """`row[at:at + 4] = value`, rounded down and capped at 255."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole, white = builder.fptosi(args[2], _INTS), ir.Constant(_INTS, [255] * 4)
        narrow = builder.trunc(builder.select(builder.icmp_signed(">", whole, white), white, whole), _BYTES)
        builder.store(narrow, builder.bitcast(builder.gep(args[0], [args[1]]), _BYTES.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(row, types.intp, value), emit


pointer = intrinsic(_pointer)
float_bits = intrinsic(_float_bits)
halves = intrinsic(_halves)
add_weighted = intrinsic(_add_weighted)
store_bytes = intrinsic(_store_bytes)
