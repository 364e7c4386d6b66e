"""What the kernels need that Numba lacks: raw pointers, and float32 lanes for four RGB pixels.

Pointers compile in half the time that arrays take. The lanes are needed because LLVM's vectorizer cannot see across
pixels whose addresses come from a table. They are generic LLVM vectors, which become SSE, AVX or NEON as the host
allows. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), 16)
_EIGHT_FLOATS = ir.VectorType(ir.FloatType(), 8)
_INTS = ir.VectorType(_I32, 16)
_BYTES = ir.VectorType(ir.IntType(8), 16)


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
    """A vector of 0.5. A sum that starts from it is rounded to nearest when `store_bytes` truncates it."""
    return _LANES(), lambda *_: ir.Constant(_FLOATS, [0.5] * 16)


def shuffled(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), order))


def _add_two_taps(_typing: Any, total: Any, row: Any, first: Any, weights: Any) -> Any:
    """For each pixel j of four, adds `row[first[j]] * weights[2 * j]` and the same for the next pixel and weight.

    Multiplying and adding are never fused, so that every host rounds alike.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, row, first, weights = args

        def eight_from(address: Any) -> Any:
            return builder.load(builder.bitcast(address, _EIGHT_FLOATS.as_pointer()), align=4)

        starts = [builder.mul(builder.load(builder.gep(first, [_I32(j)])), _I32(3)) for j in range(4)]
        pairs, factors = [eight_from(builder.gep(row, [start])) for start in starts], eight_from(weights)
        left, right = (shuffled(builder, pairs[j], pairs[j + 1], list(range(16))) for j in (0, 2))
        lanes = [(j, channel) for j in range(4) for channel in range(3)] + [(3, 2)] * 4
        for tap in range(2):
            values = shuffled(builder, left, right, [8 * j + 3 * tap + channel for j, channel in lanes])
            scales = shuffled(builder, factors, factors, [2 * j + tap for j, _ in lanes])
            sums = builder.fadd(sums, builder.fmul(values, scales))
        return sums

    return _LANES(total, row, first, weights), emit


def _store_bytes(_typing: Any, row: Any, _at: Any, value: Any) -> Any:
    """`row[at:at + 16] = value`, rounded down and capped at 255."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole, white = builder.fptosi(args[2], _INTS), ir.Constant(_INTS, [255] * 16)
        narrow = builder.trunc(builder.select(builder.icmp_signed(">", whole, white), white, whole), _BYTES)
        builder.store(narrow, builder.bitcast(builder.gep(args[0], [args[1]]), _BYTES.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(row, types.intp, value), emit


pointer = intrinsic(_pointer)
float_bits = intrinsic(_float_bits)
halves = intrinsic(_halves)
add_two_taps = intrinsic(_add_two_taps)
store_bytes = intrinsic(_store_bytes)
