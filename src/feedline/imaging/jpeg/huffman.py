"""Entropy decoding with one table look-up and one predictable branch for every one or two coefficients.

libjpeg branches on each code's length, sign and run, and spends most of a photo's time on mispredictions. Here a code's
first value bit, its sign, counts as part of the code. Then all that follows from the code fits one entry:

    bits 0-7    how many bits the code and its value take together
    bits 8-15   how far the coefficient's index moves on
    bits 16-31  what to add to those bits, read as a number, to get the coefficient

A pair is two entries. The low one is for two coefficients together, where the look-up's bits show the second's
code too, and the high one for the first alone. Otherwise both are the same.
"""

import numpy as np

from feedline.imaging.compiling import Pointer, int16, int64, step, uint32
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int32 import LANES, bits_at, copy_until_ff

_SHORT_BITS, _LONG_BITS = 11, 17
_SHORT_ENTRIES = 1 << _SHORT_BITS
# Long codes gather at the top of the code space, so a small table, counted from there, holds them.
_LONG_ENTRIES = 4096
_TABLE_ENTRIES = _SHORT_ENTRIES + _LONG_ENTRIES + 16
_AC_TABLE, _PAIRS = 4 * _TABLE_ENTRIES, 8 * _TABLE_ENTRIES
TABLES_BYTES = _PAIRS + 8 * _SHORT_ENTRIES
"""The size of one component's tables: DC, AC, and the AC pairs."""
_END_OF_BLOCK = 128
_NO_SUCH_CODE = 64 << 8
"""The entry for an invalid code. It moves the index to a value that no valid block reaches."""


@step
def _build_table(definition: Pointer, is_dc: bool, table: Pointer) -> bool:
    """Builds a table from a DHT segment's 16 counts and its symbols. Returns False if libjpeg would reject them."""
    for i in range(_TABLE_ENTRIES):
        table[i] = 0
    code, at = 0, 16
    for length in range(1, 17):
        for _ in range(definition[length - 1]):
            symbol = int64(definition[at])
            size, run = symbol & 15, symbol >> 4
            if code + 1 >= 1 << length or (is_dc and symbol > 11):
                return False
            move = _END_OF_BLOCK if size == 0 and run != 15 else run + 1
            signed = 1 if size else 0
            for positive in range(signed + 1):
                offset = (0 if positive else 1 - (1 << size)) - (code << size)
                entry = (length + size) | move << 8 | offset << 16
                prefix, spare = code << signed | positive, _SHORT_BITS - length - signed
                if spare >= 0:
                    start, count = prefix << spare, 1 << spare
                else:
                    count = 1 << (spare + _LONG_BITS - _SHORT_BITS)
                    start = _SHORT_ENTRIES + (1 << _LONG_BITS) - (prefix + 1) * count
                if start + count <= _SHORT_ENTRIES + _LONG_ENTRIES:
                    for i in range(start, start + count):
                        table[i] = entry
            code, at = code + 1, at + 1
        code <<= 1
    return True


@step
def build_tables(data: Pointer, offsets: Pointer, tables: Pointer) -> bool:
    """Builds a component's tables from the DC and AC definitions at `offsets`. Returns False if one is invalid."""
    for i in range(2):
        if not _build_table(pointer(data, offsets[i], np.uint8), i == 0, pointer(tables, i * _AC_TABLE, np.uint32)):
            return False
    singles, pairs = pointer(tables, _AC_TABLE, np.uint32), pointer(tables, _PAIRS, np.uint32)
    for i in range(_SHORT_ENTRIES):
        first = int64(singles[i])
        has_room = (first != 0) & (first & 0xFF < _SHORT_BITS) & (first & 0xFF00 < _END_OF_BLOCK << 8)
        used = (first & 0xFF) * has_room
        # The second code is known if its entry is the same whatever bits follow those of the look-up.
        low = i << used & (_SHORT_ENTRIES - 1)
        second = int64(singles[low])
        is_pair = has_room & (second != 0) & (second == singles[low + (1 << used) - 1])
        both = second + (first & 0xFFFF) - (i >> (_SHORT_BITS - used) << (16 + (second & 0xFF)))
        pairs[2 * i], pairs[2 * i + 1] = first + (both - first) * is_pair, first
    return True


@step
def unstuff(data: Pointer, at: int, end: int, out: Pointer) -> tuple[int, int]:
    """Copies the bytes up to the next marker, each FF 00 as FF. Returns their count, and where the marker starts."""
    count = 0
    while at + 1 < end:
        if at + 34 <= end:
            plain = copy_until_ff(data, at, out, count)
            at, count = at + plain, count + plain
            if plain == 32:
                continue
        out[count] = data[at]
        if data[at] == 0xFF:
            if data[at + 1] != 0:
                break
            at += 1
        at, count = at + 1, count + 1
    return count, at


@step
def _entry(table: Pointer, bits: int) -> int:
    entry: int = table[bits >> (64 - _SHORT_BITS)]
    if entry == 0:
        from_top = int64(~bits >> (64 - _LONG_BITS))
        entry = table[_SHORT_ENTRIES + (from_top if from_top < _LONG_ENTRIES else _LONG_ENTRIES)]
        return entry if entry else uint32(_NO_SUCH_CODE | 1)
    return entry


@step
def _value(entry: int, bits: int) -> int:
    """The coefficient that `entry` decodes from `bits`. Only the result's low 16 bits are valid."""
    return (bits >> (-int64(entry) & 63)) + (entry >> 16)


@step
def read_block(stream: Pointer, position: int, tables: Pointer, dc: int, block: Pointer) -> tuple[int, int]:
    """Reads the block at a bit position into every 16th value of `block`, in zigzag order. A 65th takes stray writes.

    `dc` is the previous block's DC coefficient. Returns the new position, negative for damage, and this block's DC.
    """
    bits = bits_at(stream, position >> 3) << (position & 7)
    entry = _entry(tables, bits)
    if entry & 0xFF00 == _NO_SUCH_CODE:
        return -1, 0
    dc += int16(_value(entry, bits))
    block[0] = dc
    singles, pairs, index = pointer(tables, _AC_TABLE, np.uint32), pointer(tables, _PAIRS, np.uint32), int64(0)
    while True:
        # The next look-up uses what is left of the last load, so that it need not wait for the new one.
        position += int64(entry & 0xFF)
        bits <<= entry & 63
        pair = pointer(pairs, 8 * int64(bits >> (64 - _SHORT_BITS)), np.uint32)
        entry, first = pair[0], pair[1]
        if entry == 0:
            entry = first = _entry(singles, bits)
        bits = bits_at(stream, position >> 3) << (position & 7)
        between, index = index + int64(first >> 8 & 0xFF), index + int64(entry >> 8 & 0xFF)
        if index >= 63:
            break
        block[LANES * between], block[LANES * index] = _value(first, bits), _value(entry, bits)
    # A block's end is unpredictable, so masks replace branches. If a pair's first coefficient was the block's last,
    # what looked like a second code belongs to the next block.
    ended = (62 - between) >> 63
    last, index = int64(entry) ^ (int64(entry ^ first) & ended), index + ((between - index) & ended)
    block[LANES * (between + ((64 - between) & ended))] = _value(first, bits)
    block[LANES * 63] = int64(_value(last, bits)) & ((index - 64) >> 63)
    return (position + (last & 0xFF)) | ((63 - index) & (index - _END_OF_BLOCK)) >> 63, dc
