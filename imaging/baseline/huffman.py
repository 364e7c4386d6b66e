"""Entropy decoding with one table look-up and one predictable branch for each coefficient.

libjpeg branches on each code's length, sign and run, and spends most of a photo's time on wrong guesses. Here a
code's first value bit, its sign, counts as part of the code. Then all that follows from the code fits one entry:

    bits 0-7    how many bits the code and its value take together
    bits 8-15   how far the coefficient's index moves on
    bits 16-31  what to add to those bits, read as a number, to get the coefficient
"""

import numpy as np

from feedline.imaging.compiling import Pointer, int16, int64, step, uint32
from feedline.imaging.lanes import pointer
from feedline.imaging.words import LANES, bits_at, copy_until_ff

_SHORT_BITS, _LONG_BITS = 11, 17
_SHORT_ENTRIES = 1 << _SHORT_BITS
# Long codes gather at the top of the code space, so a small table, counted from there, holds them.
_LONG_ENTRIES = 4096
TABLE_ENTRIES = _SHORT_ENTRIES + _LONG_ENTRIES + 16
_END_OF_BLOCK = 128
_NO_SUCH_CODE = 64 << 8
"""An entry that moves the index to where only damage can."""


@step
def build_table(definition: Pointer, is_dc: bool, table: Pointer) -> bool:
    """From the 16 counts and the symbols of a DHT segment. False if libjpeg would object to them."""
    for i in range(TABLE_ENTRIES):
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
def unstuff(data: Pointer, at: int, end: int, out: Pointer) -> tuple[int, int]:
    """Copies the bytes up to the next marker, each FF 00 as FF. Gives their count, and where the marker starts."""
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
def read_block(stream: Pointer, position: int, tables: Pointer, dc: int, block: Pointer) -> tuple[int, int]:
    """Reads the block at a bit position into every 16th value of `block`, in zigzag order; the 65th is scrap.

    `dc` is the last block's first coefficient. Returns the new position, or -1 for damage, and this block's.
    """
    bits = bits_at(stream, position >> 3) << (position & 7)
    entry = _entry(tables, bits)
    if entry & 0xFF00 == _NO_SUCH_CODE:
        return -1, 0
    dc += int16((bits >> (-int64(entry) & 63)) + (entry >> 16))
    block[0] = dc
    ac_table, index = pointer(tables, 4 * TABLE_ENTRIES, np.uint32), 0
    while True:
        # The next look-up uses what is left of the last load, so that it need not wait for the new one.
        position += int64(entry & 0xFF)
        entry = _entry(ac_table, bits << (entry & 63))
        bits = bits_at(stream, position >> 3) << (position & 7)
        value = (bits >> (-int64(entry) & 63)) + (entry >> 16)
        index += int64(entry >> 8 & 0xFF)
        if index >= 63:
            break
        block[LANES * index] = value
    block[LANES * (63 if index == 63 else 64)] = value
    return -1 if 63 < index < _END_OF_BLOCK else position + int64(entry & 0xFF), dc
