"""Entropy decoding with one table look-up and one predictable branch for every one or two coefficients.

libjpeg branches on each code's length, sign and run, and spends most of a photo's time on mispredictions. Here a code's
first value bit, its sign, counts as part of the code. Then all that follows from the code fits one entry:

    bits 0-7    how many bits the code and its value take together
    bits 8-15   how far the coefficient's index moves on
    bits 16-31  what to add to those bits, read as a number, to get the coefficient

A pair is eight bytes for one look-up of AC codes, in fields that are loaded one by one, which takes fewer instructions
than unpacking them. Where the look-up's bits hold a whole first coefficient and the code of a second, it is for both.
Otherwise it is for one, and its first is a zero that is written to no effect.
"""

import numpy as np

from feedline.imaging.compiling import Pointer, int16, int64, step
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int32 import LANES, bits_at, copy_until_ff

_SHORT_BITS, _LONG_BITS = 11, 17
_DC_BITS = 9  # A DC table is used only once for each block, and a larger one would not stay in the L1 cache.
_SHORT_ENTRIES = 1 << _SHORT_BITS
# Long codes gather at the top of the code space, so a small table, counted from there, holds them.
_LONG_ENTRIES = 4096
_TABLE_ENTRIES = _SHORT_ENTRIES + _LONG_ENTRIES + 16
_AC_TABLE, _PAIRS = 4 * _TABLE_ENTRIES, 8 * _TABLE_ENTRIES
TABLES_BYTES = _PAIRS + 8 * _SHORT_ENTRIES + 64
"""The size of one component's tables: DC, AC, and the AC pairs with a spare one for the latest long code."""
_END_OF_BLOCK = 64
# A pair's fields, by their offsets. The first three are an entry's, for both coefficients together.
_LENGTH, _MOVE, _OFFSET, _FIRST_LENGTH, _FIRST_MOVE, _FIRST_VALUE = 0, 2, 4, 1, 6, 7
# A pair's moves are in units of eight bytes of the tile, so that an address needs no instruction of its own.
_UNITS = 2 * LANES // 8
_LAST = 63 * _UNITS


@step
def _build_table(definition: Pointer, is_dc: bool, table: Pointer) -> bool:
    """Builds a table from a DHT segment's 16 counts and its symbols. Returns False if libjpeg would reject them."""
    for i in range(_TABLE_ENTRIES):
        table[i] = 0
    code, at, short_bits = 0, 16, _DC_BITS if is_dc else _SHORT_BITS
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
                prefix, spare = code << signed | positive, short_bits - length - signed
                if spare >= 0:
                    start, count = prefix << spare, 1 << spare
                else:
                    count = 1 << (spare + _LONG_BITS - short_bits)
                    start = _SHORT_ENTRIES + (1 << _LONG_BITS) - (prefix + 1) * count
                if start + count <= _SHORT_ENTRIES + _LONG_ENTRIES:
                    for i in range(start, start + count):
                        table[i] = entry
            code, at = code + 1, at + 1
        code <<= 1
    return True


@step
def _pair(entry: int, first_length: int, first_move: int, first_value: int) -> int:
    """Packs a pair. `entry` is for both coefficients together."""
    length, move, offset = entry & 0xFF, entry >> 8 & 0xFF, entry >> 16 & 0xFFFF
    both = length << 8 * _LENGTH | move * _UNITS << 8 * _MOVE | offset << 8 * _OFFSET
    first = first_length << 8 * _FIRST_LENGTH | first_move * _UNITS << 8 * _FIRST_MOVE | first_value << 8 * _FIRST_VALUE
    return both | first


@step
def _alone(entry: int) -> int:
    """The pair for one code. Its zero goes where the coefficient then does, or to the next place at a block's end."""
    move = entry >> 8 & 0xFF
    return _pair(entry, entry & 0xFF, 1 if move == _END_OF_BLOCK else move, int64(0))


@step
def build_tables(data: Pointer, offsets: Pointer, tables: Pointer) -> bool:
    """Builds a component's tables from the DC and AC definitions at `offsets`. Returns False if one is invalid."""
    for i in range(2):
        if not _build_table(pointer(data, offsets[i], np.uint8), i == 0, pointer(tables, i * _AC_TABLE, np.uint32)):
            return False
    singles, pairs = pointer(tables, _AC_TABLE, np.uint32), pointer(tables, _PAIRS, np.int64)
    start = 0
    while start < _SHORT_ENTRIES:
        first = int64(singles[start])
        used, move, count = first & 0xFF, first >> 8 & 0xFF, 1
        pairs[start] = alone = _alone(first)
        if 0 < used < _SHORT_BITS and move != _END_OF_BLOCK:
            # These look-ups begin with the same whole coefficient.
            count, known = 1 << (_SHORT_BITS - used), start >> (_SHORT_BITS - used)
            value = int64(int16(known + (first >> 16)))
            for i in range(count):
                # The second code is known if its entry is the same whatever bits follow those of the look-up.
                second = int64(singles[i << used])
                is_pair = (second != 0) & (second == singles[((i + 1) << used) - 1]) & (-128 <= value < 128)
                both = second + (first & 0xFFFF) - (known << (16 + (second & 0xFF)))
                pairs[start + i] = _pair(both, used, move, value) if is_pair else alone
        start += count
    return True


@step
def unstuff(data: Pointer, at: int, end: int, out: Pointer) -> tuple[int, int]:
    """Copies the bytes up to the next marker, each FF 00 as FF. Returns their count, and where the marker starts."""
    count = 0
    while at + 1 < end:
        if at + 34 <= end:
            plain = copy_until_ff(data, at, out, count)
            if plain == 32:  # With a constant step, the next copy need not wait for this one's result.
                at, count = at + 32, count + 32
                continue
            at, count = at + plain, count + plain
        out[count] = data[at]
        if data[at] == 0xFF:
            if data[at + 1] != 0:
                break
            at += 1
        at, count = at + 1, count + 1
    return count, at


@step
def _entry(table: Pointer, short_bits: int, bits: int) -> int:
    """The entry for the code that `bits` begin with, or 0 if there is no such code."""
    entry = int64(table[bits >> (64 - short_bits)])
    if entry == 0:
        from_top = int64(~bits >> (64 - _LONG_BITS))
        return int64(table[_SHORT_ENTRIES + (from_top if from_top < _LONG_ENTRIES else _LONG_ENTRIES)])
    return entry


@step
def bits_from(stream: Pointer, position: int) -> int:
    """At least 57 bits from a bit position on, at the top of a uint64."""
    bits: int = bits_at(stream, position >> 3) << (position & 7)
    return bits


@step
def read_block(
    stream: Pointer, position: int, bits: int, tables: Pointer, dc: Pointer, block: Pointer
) -> tuple[int, int]:
    """Reads the block at a bit position into every 16th value of `block`, in zigzag order. Those are all 0 before, and
    up to 80 more take stray writes.

    `bits` begin with the stream's next 17 or more, and `dc[0]` is the previous block's DC coefficient, which is
    replaced. Returns the new position, negative for damage, and the bits from there.
    """
    entry = _entry(tables, int64(_DC_BITS), bits)
    if entry == 0:
        return -1, bits
    length, bits = entry & 0xFF, bits_from(stream, position)
    block[0] = dc[0] = dc[0] + int64(bits >> (-length & 63)) + (entry >> 16)
    singles, pairs, index = pointer(tables, _AC_TABLE, np.uint32), pointer(tables, _PAIRS, np.uint8), int64(0)
    while True:
        # The next look-up uses what is left of the last load, so that it need not wait for the new one.
        position += length
        bits <<= length & 63
        at = int64(bits >> (64 - _SHORT_BITS))
        length = int64(pairs[8 * at + _LENGTH])
        if length == 0:
            entry = _entry(singles, int64(_SHORT_BITS), bits)
            if entry == 0:
                return -1, bits
            at, length = _SHORT_ENTRIES, entry & 0xFF
            pointer(pairs, 0, np.int64)[at] = _alone(entry)
        pair, bits = pointer(pairs, 8 * at, np.uint8), bits_from(stream, position)
        move = int64(pointer(pair, _MOVE, np.uint16)[0])
        between, index = index + int64(pair[_FIRST_MOVE]), index + move
        pointer(block, 8 * between, np.int16)[0] = pointer(pair, _FIRST_VALUE, np.int8)[0]
        pointer(block, 8 * index, np.int16)[0] = int64(bits >> (-length & 63)) + pointer(pair, _OFFSET, np.int16)[0]
        if index >= _LAST:
            break
    # A block's end is unpredictable, so masks replace branches. If a pair's first coefficient was the block's last,
    # what looked like a second code belongs to the next block.
    ended = (_LAST - 1 - between) >> 63
    length ^= (length ^ int64(pair[_FIRST_LENGTH])) & ended
    overruns = (_LAST - between) | (_LAST - index) & (move - _END_OF_BLOCK * _UNITS) & ~ended
    return (position + length) | overruns >> 63, bits << (length & 63)
