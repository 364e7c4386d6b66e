"""Interpolating one pixel of four bytes from its neighbours, in generic LLVM vectors. Nothing here checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedline.imaging.simd.float32 import clipped, shuffled
from feedline.imaging.simd.vectors import address_of

_I8, _I32, _FLOAT = ir.IntType(8), ir.IntType(32), ir.FloatType()
_NUDGE = 2.0**-12
"""Added before rounding down, since weights in float32 may sum to just under 1, which would darken flat areas."""


def _sampler(taps: int) -> Any:
    def sample(_typing: Any, corner: Any, _stride: Any, weights: Any, _step: Any, out: Any) -> Any:
        """Writes four bytes to `out`: the weighted sum of the `taps` × `taps` pixels from `corner`, rounded down.

        The weights of the columns and then those of the rows are `step` apart.
        """

        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
            corner, stride, weights, step, out = args

            def weighted(values: Any, number: int) -> Any:
                weight = builder.load(builder.gep(weights, [builder.mul(step, step.type(number))]))
                single = builder.insert_element(ir.Constant(values.type, None), weight, _I32(0))
                return builder.fmul(values, shuffled(builder, single, single, [0] * values.type.count))

            octets, words, floats = (ir.VectorType(kind, 4 * taps) for kind in (_I8, _I32, _FLOAT))
            columns = None
            for row in range(taps):
                address = address_of(builder, corner, builder.mul(stride, stride.type(row)), octets)
                values = builder.sitofp(builder.zext(builder.load(address, align=1), words), floats)
                columns = builder.fadd(columns, weighted(values, taps + row)) if row else weighted(values, taps)
            total = ir.Constant(ir.VectorType(_FLOAT, 4), [_NUDGE] * 4)
            for column in range(taps):
                pixel = shuffled(builder, columns, columns, list(range(4 * column, 4 * column + 4)))
                total = builder.fadd(total, weighted(pixel, column))
            levels = clipped(builder, builder.fptosi(total, ir.VectorType(_I32, 4)))
            narrow = builder.trunc(levels, ir.VectorType(_I8, 4))
            builder.store(narrow, builder.bitcast(out, narrow.type.as_pointer()), align=1)

        return types.none(corner, types.intp, weights, types.intp, out), emit

    return intrinsic(sample)


sample_2x2, sample_4x4 = _sampler(2), _sampler(4)
