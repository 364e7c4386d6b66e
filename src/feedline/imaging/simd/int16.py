"""Thirty-two int16 lanes for Numba: twice as many in each register as `int32` has, for values that fit.

These are generic LLVM vectors, in the patterns that LLVM turns into single instructions. A pair is two neighbouring
lanes, which together take the place of one int32 lane. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from feedline.imaging.simd.float32 import WITHOUT_PADDING, clipped, shuffled
from feedline.imaging.simd.int32 import LANES, WORDS
from feedline.imaging.simd.vectors import address_of, in_each_lane, vector_type

SHORT_LANES = 32
_I8, _I16, _I32 = (ir.VectorType(ir.IntType(bits), SHORT_LANES) for bits in (8, 16, 32))
_SHORTS = vector_type("feedline_shorts", _I16)
_PAIRS = ir.VectorType(ir.IntType(32), LANES)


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
    """Interleaves the three channels into `target[at:at + 96]`, clipped to 0..255. It writes four more bytes.

    Each store has four pixels, so that no byte moves between 128-bit lanes, which is slow with AVX2.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        red, green, blue = (clipped(builder, plane) for plane in args[2:])
        both = builder.or_(red, builder.shl(green, ir.Constant(_I16, [8] * SHORT_LANES)))
        halves = []
        for half in (0, 4):
            lanes = [eighth + half + lane for eighth in range(0, SHORT_LANES, 8) for lane in range(4)]
            padded = shuffled(builder, both, blue, [lane + plane for lane in lanes for plane in (0, SHORT_LANES)])
            octets = builder.bitcast(padded, ir.VectorType(ir.IntType(8), 64))
            halves.append(
                shuffled(builder, octets, octets, [at + i for at in range(0, 64, 16) for i in WITHOUT_PADDING])
            )
        for four in range(8):
            start = 16 * (four // 2)
            pixels = shuffled(builder, halves[four % 2], halves[four % 2], list(range(start, start + 16)))
            at = builder.add(args[1], args[1].type(12 * four))
            builder.store(pixels, address_of(builder, args[0], at, pixels.type), align=1)

    return types.none(target, types.intp, _SHORTS, _SHORTS, _SHORTS), emit


def _high_half(_typing: Any, _shorts: Any, factor: Any) -> Any:
    """`shorts * factor >> 16`, with no overflow on the way. The factor is a number or a vector."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        factors = args[1] if factor == _SHORTS else in_each_lane(builder, args[1], _I16)
        product = builder.mul(builder.sext(args[0], _I32), builder.sext(factors, _I32))
        return builder.trunc(builder.lshr(product, ir.Constant(_I32, [16] * SHORT_LANES)), _I16)

    return _SHORTS(_SHORTS, _SHORTS if factor == _SHORTS else types.int16), emit


def _to_levels(_typing: Any, _shorts: Any) -> Any:
    """Clips each lane to 0..255."""
    return _SHORTS(_SHORTS), lambda _c, builder, _s, args: clipped(builder, args[0])


def _as_words(_typing: Any, _shorts: Any) -> Any:
    """The bits of each pair, as an int32 lane."""
    return WORDS(_SHORTS), lambda _c, builder, _s, args: builder.bitcast(args[0], _PAIRS)


def _repeated(builder: Any, first: Any, second: Any) -> Any:
    pair = builder.or_(builder.and_(first, first.type(0xFFFF)), builder.shl(second, second.type(16)))
    return builder.bitcast(in_each_lane(builder, pair, _PAIRS), _I16)


def _all_pairs(_typing: Any, _first: Any, _second: Any) -> Any:
    return _SHORTS(types.int64, types.int64), lambda _c, builder, _s, args: _repeated(builder, *args)


def _load_pairs(_typing: Any, source: Any, _first: Any, _second: Any) -> Any:
    """Interleaves `source[first:first + 16]` and `source[second:second + 16]`, from int16."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(16), LANES)
        first, second = (builder.load(address_of(builder, args[0], at, kind), align=1) for at in args[1:])
        return shuffled(builder, first, second, [lane + half for lane in range(LANES) for half in (0, LANES)])

    return _SHORTS(source, types.intp, types.intp), emit


def _pair_high_halves(_typing: Any, _first: Any, _second: Any) -> Any:
    """Interleaves `first >> 16` and `second >> 16`, from int32."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        low = builder.lshr(args[0], ir.Constant(_PAIRS, [16] * LANES))
        return builder.bitcast(builder.or_(low, builder.and_(args[1], ir.Constant(_PAIRS, [-1 << 16] * LANES))), _I16)

    return _SHORTS(WORDS, WORDS), emit


def _dot(_typing: Any, _pairs: Any, _first: Any, _second: Any) -> Any:
    """`a * first + b * second` for each pair `a, b`, as int32.

    On x86 it names the instruction, since LLVM does not reliably find it when the factors are constants.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pairs, factors = args[0], _repeated(builder, *args[1:])
        features = context.codegen().magic_tuple()[2].split(",")
        if "+avx512bw" in features:
            return _call(builder, "llvm.x86.avx512.pmaddw.d.512", pairs, factors)
        if "+avx2" in features:
            halves = [
                [shuffled(builder, each, each, list(range(at, at + LANES))) for each in (pairs, factors)]
                for at in (0, LANES)
            ]
            low, high = (_call(builder, "llvm.x86.avx2.pmadd.wd", *half) for half in halves)
            return shuffled(builder, low, high, list(range(LANES)))
        products = builder.mul(builder.sext(pairs, _I32), builder.sext(factors, _I32))
        return builder.add(*(shuffled(builder, products, products, list(range(at, SHORT_LANES, 2))) for at in (0, 1)))

    return WORDS(_SHORTS, types.int64, types.int64), emit


def _call(builder: Any, instruction: str, pairs: Any, factors: Any) -> Any:
    kind = ir.FunctionType(ir.VectorType(ir.IntType(32), pairs.type.count // 2), [pairs.type] * 2)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, instruction), [pairs, factors])


load_shorts = intrinsic(_load_shorts)
store_shorts = intrinsic(_store_shorts)
store_rgb = intrinsic(_store_rgb)
high_half = intrinsic(_high_half)
to_levels = intrinsic(_to_levels)
as_words = intrinsic(_as_words)
all_pairs = intrinsic(_all_pairs)
load_pairs = intrinsic(_load_pairs)
pair_high_halves = intrinsic(_pair_high_halves)
dot = intrinsic(_dot)
