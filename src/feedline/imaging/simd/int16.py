"""Thirty-two int16 lanes for Numba: twice as many in each register as `int32` has, for values that fit.

These are generic LLVM vectors, in the patterns that LLVM turns into single instructions. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedline.imaging.simd.float32 import shuffled
from feedline.imaging.simd.vectors import address_of, clipped, in_each_lane, vector_type

SHORT_LANES = 32
_I8, _I16, _I32 = (ir.VectorType(ir.IntType(bits), SHORT_LANES) for bits in (8, 16, 32))
_SHORTS = vector_type("feedline_shorts", _I16)


def _load_shorts(_typing: Any, source: Any, _at: Any) -> Any:
    """`source[at:at + 32]`, from uint8 or int16."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = _I8 if source.dtype.bitwidth == 8 else _I16
        return builder.zext(builder.load(address_of(builder, args[0], args[1], kind), align=1), _I16)

    return _SHORTS(source, types.intp), emit


def _store_shorts(_typing: Any, target: Any, _at: Any, _shorts: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], address_of(builder, args[0], args[1], _I16), align=1)

    return types.none(target, types.intp, _SHORTS), emit


def _store_rgb(_typing: Any, target: Any, _at: Any, _red: Any, _green: Any, _blue: Any) -> Any:
    """Interleaves the three channels into `target[at:at + 96]`, clipped to 0..255."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        red, green, blue = (builder.trunc(clipped(builder, plane), _I8) for plane in args[2:])
        both = list(range(2 * SHORT_LANES))
        order = [channel * SHORT_LANES + lane for lane in range(SHORT_LANES) for channel in range(3)]
        pixels = shuffled(builder, shuffled(builder, red, green, both), shuffled(builder, blue, blue, both), order)
        builder.store(pixels, address_of(builder, args[0], args[1], pixels.type), align=1)

    return types.none(target, types.intp, _SHORTS, _SHORTS, _SHORTS), emit


def _high_half(_typing: Any, _shorts: Any, _factor: Any) -> Any:
    """`shorts * factor >> 16`, with no overflow on the way."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        factor = in_each_lane(builder, args[1], _I16)
        product = builder.mul(builder.sext(args[0], _I32), builder.sext(factor, _I32))
        return builder.trunc(builder.lshr(product, ir.Constant(_I32, [16] * SHORT_LANES)), _I16)

    return _SHORTS(_SHORTS, types.int16), emit


load_shorts = intrinsic(_load_shorts)
store_shorts = intrinsic(_store_shorts)
store_rgb = intrinsic(_store_rgb)
high_half = intrinsic(_high_half)
