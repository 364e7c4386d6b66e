"""Sixteen int32 lanes for Numba, with arithmetic operators, and some loads and stores that Numba lacks.

These are generic LLVM vectors, which become whatever the host has. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from feedline.imaging.simd.float32 import clipped, shuffled
from feedline.imaging.simd.vectors import address_of, in_each_lane, vector_type

LANES = 16
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_I32, LANES)
WORDS = vector_type("feedline_words", _VECTOR)


def _store_narrowed(builder: Any, pointer_type: Any, pointer: Any, at: Any, vector: Any) -> None:
    kind = ir.VectorType(ir.IntType(pointer_type.dtype.bitwidth), vector.type.count)
    narrow = vector if vector.type == kind else builder.trunc(vector, kind)
    builder.store(narrow, address_of(builder, pointer, at, kind), align=1)


def _all_lanes(_typing: Any, _value: Any) -> Any:
    return WORDS(types.int64), lambda _c, builder, _s, args: in_each_lane(builder, args[0], _VECTOR)


def _load(_typing: Any, source: Any, _at: Any) -> Any:
    """`source[at:at + 16]`, widened."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(source.dtype.bitwidth), LANES)
        narrow = builder.load(address_of(builder, args[0], args[1], kind), align=1)
        return narrow if kind == _VECTOR else (builder.sext if source.dtype.signed else builder.zext)(narrow, _VECTOR)

    return WORDS(source, types.intp), emit


def _store(_typing: Any, target: Any, _at: Any, _words: Any) -> Any:
    """`target[at:at + 16] = words`, truncated."""
    return types.none(target, types.intp, WORDS), lambda _c, builder, _s, args: _store_narrowed(builder, target, *args)


def _store_pairs(_typing: Any, target: Any, _at: Any, _even: Any, _odd: Any) -> Any:
    """Interleaves the two vectors into `target[at:at + 32]`, truncated."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        order = [lane + half for lane in range(LANES) for half in (0, LANES)]
        _store_narrowed(builder, target, args[0], args[1], shuffled(builder, args[2], args[3], order))

    return types.none(target, types.intp, WORDS, WORDS), emit


def _store_floats(_typing: Any, target: Any, _at: Any, _words: Any, _factor: Any, _shift: Any) -> Any:
    """`target[at:at + 16] = words * factor + shift`, in float32."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.FloatType(), LANES)
        factor, shift = (in_each_lane(builder, each, kind) for each in args[3:])
        floats = builder.fadd(builder.fmul(builder.sitofp(args[2], kind), factor), shift)
        builder.store(floats, address_of(builder, args[0], args[1], kind), align=1)

    return types.none(target, types.intp, WORDS, types.float32, types.float32), emit


def _add_two_pixels(_typing: Any, _total: Any, row: Any, first: Any, weights: Any) -> Any:
    """For each pixel j of four, adds the RGB bytes of pixel `first[j]` times `weights[2 * j]`, and the same for the
    next pixel and weight. It reads eight bytes for each pair of pixels.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, row, first, weights = args
        pairs = ir.Constant(ir.VectorType(_I64, 4), None)
        for j in range(4):
            start = builder.mul(builder.load(builder.gep(first, [_I32(j)])), _I32(3))
            pairs = builder.insert_element(pairs, builder.load(address_of(builder, row, start, _I64), align=1), _I32(j))
        octets = builder.bitcast(pairs, ir.VectorType(_I8, 32))
        factors = builder.load(address_of(builder, weights, _I32(0), ir.VectorType(_I32, 8)), align=1)
        lanes = [(j, channel) for j in range(4) for channel in range(3)] + [(3, 2)] * 4
        for tap in range(2):
            values = shuffled(builder, octets, octets, [8 * j + 3 * tap + channel for j, channel in lanes])
            scales = shuffled(builder, factors, factors, [2 * j + tap for j, _ in lanes])
            sums = builder.add(sums, builder.mul(builder.zext(values, _VECTOR), scales))
        return sums

    return WORDS(WORDS, row, first, weights), emit


def _store_nontemporal(builder: Any, target: Any, at: Any, line: Any) -> None:
    stored = builder.store(line, address_of(builder, target, at, line.type), align=64)
    stored.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))


def _stream_line(_typing: Any, source: Any, target: Any, _at: Any) -> Any:
    """Copies 64 bytes to the start of a cache line with a non-temporal store. Follow the last one with `fence`."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        line = builder.load(address_of(builder, args[0], args[2], _VECTOR), align=1)
        _store_nontemporal(builder, args[1], args[2], line)

    return types.none(source, target, types.intp), emit


def _stream_scaled(_typing: Any, _words: Any, centre: Any, spread: Any, target: Any, _at: Any) -> Any:
    """`stream_line` for sixteen float32 of `(words - centre[at:]) / spread[at:]`."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.FloatType(), LANES)
        less, by = (builder.load(address_of(builder, each, args[4], kind), align=1) for each in args[1:3])
        scaled = builder.fdiv(builder.fsub(builder.sitofp(args[0], kind), less), by)
        _store_nontemporal(builder, args[3], args[4], scaled)

    return types.none(WORDS, centre, spread, target, types.intp), emit


def _prefetch(_typing: Any, source: Any, _at: Any) -> Any:
    """Starts fetching the cache line of `source[at]`. Any address will do: it cannot fault."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = address_of(builder, args[0], args[1], _I8)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.none(source, types.intp), emit


def _fence(_typing: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, _args: Any) -> None:
        builder.fence("seq_cst")

    return types.none(), emit


def _to_level(_typing: Any, _words: Any) -> Any:
    """Clips each lane to 0..255."""
    return WORDS(WORDS), lambda _c, builder, _s, args: clipped(builder, args[0])


def _leading_zeros(_typing: Any, _words: Any) -> Any:
    """How many lanes come before the first that is not 0."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        flags = builder.bitcast(builder.icmp_signed("!=", args[0], ir.Constant(_VECTOR, None)), ir.IntType(LANES))
        return builder.zext(builder.cttz(flags, ir.IntType(1)(0)), _I64)

    return types.int64(WORDS), emit


def _bits_at(_typing: Any, source: Any, _at: Any) -> Any:
    """The eight bytes from `source[at]` as a big-endian integer."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bswap(builder.load(address_of(builder, args[0], args[1], _I64), align=1))

    return types.uint64(source, types.intp), emit


def _copy_until_ff(_typing: Any, source: Any, _from: Any, target: Any, _to: Any) -> Any:
    """Copies 32 bytes, and returns how many come before the first 0xFF."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.VectorType(_I8, 32)
        octets = builder.load(address_of(builder, args[0], args[1], kind), align=1)
        builder.store(octets, address_of(builder, args[2], args[3], kind), align=1)
        found = builder.bitcast(builder.icmp_signed("==", octets, ir.Constant(kind, [-1] * 32)), _I32)
        return builder.zext(builder.cttz(found, ir.IntType(1)(0)), _I64)

    return types.int64(source, types.intp, target, types.intp), emit


all_lanes = intrinsic(_all_lanes)
load = intrinsic(_load)
store = intrinsic(_store)
store_pairs = intrinsic(_store_pairs)
store_floats = intrinsic(_store_floats)
add_two_pixels = intrinsic(_add_two_pixels)
stream_line = intrinsic(_stream_line)
stream_scaled = intrinsic(_stream_scaled)
prefetch = intrinsic(_prefetch)
fence = intrinsic(_fence)
to_level = intrinsic(_to_level)
leading_zeros = intrinsic(_leading_zeros)
bits_at = intrinsic(_bits_at)
copy_until_ff = intrinsic(_copy_until_ff)
