"""What the kernels need that Numba lacks: raw pointers, and float32 lanes for four RGB pixels, each padded to four.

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
_PIXEL = ir.VectorType(ir.FloatType(), 4)
_INTS = ir.VectorType(_I32, 16)
_BYTES = ir.VectorType(ir.IntType(8), 16)
WITHOUT_PADDING = [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 3, 7, 11, 15]
"""The order that turns four pixels of four lanes each into plain RGB, with the spare lanes at the end."""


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


def clipped(builder: Any, values: Any) -> Any:
    """Clips each lane to 0..255."""
    for beyond, level in (("<", 0), (">", 255)):
        limit = ir.Constant(values.type, [level] * values.type.count)
        values = builder.select(builder.icmp_signed(beyond, values, limit), limit, values)
    return values


def _add_tap(_typing: Any, total: Any, row: Any, first: Any, weights: Any) -> Any:
    """For each pixel j of four, adds `row[first[j]:][:4] * weights[4 * j:][:4]`, where `row` has RGB floats.

    Multiplying and adding are never fused, so that every host rounds alike.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, row, first, weights = args
        starts = [builder.gep(row, [builder.load(builder.gep(first, [_I32(j)]))]) for j in range(4)]
        pixels = [builder.load(builder.bitcast(start, _PIXEL.as_pointer()), align=4) for start in starts]
        left, right = (shuffled(builder, pixels[j], pixels[j + 1], list(range(8))) for j in (0, 2))
        factors = builder.load(builder.bitcast(weights, _FLOATS.as_pointer()), align=4)
        return builder.fadd(sums, builder.fmul(shuffled(builder, left, right, list(range(16))), factors))

    return _LANES(total, row, first, weights), emit


def _store_bytes(_typing: Any, row: Any, _at: Any, value: Any) -> Any:
    """Stores the four pixels as RGB at `row[at]`, rounded down and clipped to 0..255. It writes four more bytes."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        narrow = builder.trunc(clipped(builder, builder.fptosi(args[2], _INTS)), _BYTES)
        pixels = shuffled(builder, narrow, narrow, WITHOUT_PADDING)
        builder.store(pixels, builder.bitcast(builder.gep(args[0], [args[1]]), _BYTES.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(row, types.intp, value), emit


pointer = intrinsic(_pointer)
float_bits = intrinsic(_float_bits)
halves = intrinsic(_halves)
add_tap = intrinsic(_add_tap)
store_bytes = intrinsic(_store_bytes)
