"""The kernel that decodes the one scan of a baseline JPEG.

A unit (MCU) is 1, 2 or 4 blocks of luma with a block of each chroma. Sixteen units are entropy-decoded into tiles, the
tiles are transformed into three planes, and after each row of units the planes are converted to rows of RGB.
"""

import numba
import numpy as np
from llvmlite import binding
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, READ_BYTES, Pointer, int64, kernel, step
from feedline.imaging.jpeg import huffman, idct, ycbcr
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int16 import SHORT_LANES
from feedline.imaging.simd.int32 import LANES

Bytes = NDArray[np.uint8]
SPARE_OUTPUT_BYTES = 3 * SHORT_LANES + 4
_TILE_BYTES = 2 * idct.TILE_VALUES
_TILE_WIDTH = 8 * LANES
_ORDER_BYTES = 4 * 3 * 6 * LANES
# The planes are ring buffers of two rows of units, which is all that the chroma filter needs and fits the CPU's cache.
_PLANE_ROWS = 32
# A damaged block can read 64 codes of 31 bits before its position is checked.
_OVERRUN_BYTES = 512
_END_OF_IMAGE, _FIRST_RESTART = 0xD9, 0xD0
HAS_AVX2 = bool(binding.get_host_cpu_features().get("avx2"))


@kernel(numba.int64(numba.int64, numba.int64))
def scratch_bytes(file_bytes: int, width: int) -> int:
    fixed = 64 + 3 * huffman.TABLES_BYTES + 6 * _TILE_BYTES + idct.WORK_BYTES + 64 + _ORDER_BYTES
    return fixed + (3 * _PLANE_ROWS + 6) * (width + 2 * _TILE_WIDTH) + file_bytes + _OVERRUN_BYTES


@step
def _ends_with(marker: int, unread_bits: int, data: Pointer, at: int, end: int) -> bool:
    """Whether a restart interval's data was consumed up to its last byte, and is followed by this marker."""
    return bool(unread_bits < 8 and at + 1 < end and data[at + 1] == marker)


@step
def _list_blocks(across: int, lumas: int, blocks: int, distinct: int, order: Pointer) -> None:
    """Lists the blocks of sixteen units as the file has them: each one's component, and the byte offsets of its tables
    and of its place in the tiles. Branching on a block's kind instead would be mispredicted after each block's end.
    """
    for i in range(LANES * blocks):
        unit, b = i // blocks, i % blocks
        component, tile, lane = b - lumas + 1, b, unit
        if b < lumas:
            x = unit * across + (b & 1)
            component, tile, lane = 0, (b & 2) + x // LANES, x % LANES
        order[3 * i] = component
        order[3 * i + 1] = huffman.TABLES_BYTES * (component if component < distinct else 1)
        order[3 * i + 2] = tile * _TILE_BYTES + 2 * lane


@step
def _row_at(planes: Pointer, component: int, y: int, stride: int) -> Pointer:
    return pointer(planes, (component * _PLANE_ROWS + y % _PLANE_ROWS) * stride, np.uint8)


@step
def _write_row(planes: Pointer, stride: int, y: int, shape: tuple[int, ...], lines: Pointer, rgb: Pointer) -> None:
    height, width, components, across, down, block = shape
    near = far = y
    if down == 2:
        near = y >> 1
        beyond = near + (y & 1) * 2 - 1
        far = beyond if 0 <= 2 * beyond < height else near
    luma = blue = red = lines  # For a grey image, `lines` holds the neutral chroma of 128.
    for c in range(components):
        row = _row_at(planes, c, near if c else y, stride)
        if c and across == 2:
            wide, sums = pointer(lines, (c - 1) * stride, np.uint8), pointer(lines, 2 * stride, np.int16)
            ycbcr.upsample(row, _row_at(planes, c, far, stride), (width + 1) >> 1, down == 2, block > 1, sums, wide)
            row = wide
        luma, blue, red = row if c == 0 else luma, row if c == 1 else blue, row if c == 2 else red
    ycbcr.to_rgb(luma, blue, red, width, pointer(rgb, 3 * y * width, np.uint8))


_WINDOW = numba.types.UniTuple(numba.int64, 4)


@kernel(numba.boolean(READ_BYTES, numba.int64[::1], numba.int64, _WINDOW, numba.boolean, BYTES, BYTES))
def decode_scan(
    file: Bytes,
    layout: NDArray[np.int64],
    block: int,
    window: tuple[int, int, int, int],
    has_tables: bool,
    scratch: Bytes,
    rgb: Bytes,
) -> bool:
    """Fills `rgb` with `block` pixels for every 8 of each side, or returns False at the first flaw.

    `layout` is the height, the width, the number of components, the luma blocks across and down a unit, the units
    between restart markers (-1 for none) and the offset of the data; then for each component the offsets of its
    quantization table and of its two Huffman tables. With `has_tables`, `scratch` still holds those from a call
    that succeeded.

    Only the pixels in `window` (top, left, height, width) are written, but a flaw is found anywhere in the file.
    """
    numbers, data, end = pointer(layout, 0, np.int64), pointer(file, 0, np.uint8), len(file)
    height, width, components, across, down = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    at, offsets = numbers[6], pointer(numbers, 7 * 8, np.int64)
    stride = (width + 2 * _TILE_WIDTH - 1) & -(2 * _TILE_WIDTH)

    tables = pointer(scratch, -int64(scratch.ctypes.data) & 63, np.uint32)
    tiles = pointer(tables, 3 * huffman.TABLES_BYTES, np.int16)
    work = pointer(tiles, 6 * _TILE_BYTES, np.int32)
    last_dc = pointer(work, idct.WORK_BYTES, np.int64)
    order = pointer(last_dc, 64, np.int32)
    planes = pointer(order, _ORDER_BYTES, np.uint8)
    lines = pointer(planes, 3 * _PLANE_ROWS * stride, np.uint8)
    stream = pointer(lines, 6 * stride, np.uint8)

    distinct = 2 if components == 3 and offsets[4] == offsets[7] and offsets[5] == offsets[8] else components
    for c in range(0 if has_tables else distinct):
        definitions, own = (
            pointer(offsets, 8 * (3 * c + 1), np.int64),
            pointer(tables, c * huffman.TABLES_BYTES, np.uint32),
        )
        if not huffman.build_tables(data, definitions, own):
            return False
    for tile in range(6):
        idct.clear_tile(pointer(tiles, tile * _TILE_BYTES, np.int16))
    for i in range(stride):
        lines[i] = 128

    lumas, unit_height = across * down, block * down
    blocks = lumas + components - 1
    _list_blocks(across, lumas, blocks, distinct, order)
    units_across = (width + 8 * across - 1) // (8 * across)
    height, width = (height * block + 7) // 8, (width * block + 7) // 8
    # As in libjpeg, 4:2:0 chroma is reduced half as much as luma, and then needs no upsampling.
    chroma_scale = 2 if block < 8 and down == 2 else 1
    shape = height, width, components, across // chroma_scale, down // chroma_scale, block
    upper, left, lower, right = window[0], window[1], window[0] + window[2], window[1] + window[3]
    position = limit = until_restart = intervals = written = int64(0)
    bits = huffman.bits_from(stream, position)
    for top in range(0, height, unit_height):
        for first in range(0, units_across, LANES):
            for i in range(blocks * (LANES if first + LANES <= units_across else units_across - first)):
                if until_restart == 0:
                    if intervals:
                        if not _ends_with(_FIRST_RESTART + (intervals - 1) % 8, limit - position, data, at, end):
                            return False
                        at += 2
                    length, at = huffman.unstuff(data, at, end, stream)
                    position, limit, until_restart, intervals = int64(0), 8 * length, blocks * numbers[5], intervals + 1
                    bits = huffman.bits_from(stream, position)
                    last_dc[0] = last_dc[1] = last_dc[2] = 0
                until_restart -= 1
                dc, own = pointer(last_dc, 8 * order[3 * i], np.int64), pointer(tables, order[3 * i + 1], np.uint32)
                place = pointer(tiles, order[3 * i + 2], np.int16)
                position, bits = huffman.read_block(stream, position, bits, own, dc, place)
                if not 0 <= position <= limit:
                    return False
            for tile in range(blocks):
                component, size = tile - lumas + 1, block * chroma_scale
                y, x = top * chroma_scale // down, size * first
                if tile < lumas:
                    component, size = 0, block
                    y, x = top + block * (tile >> 1), block * (first * across + LANES * (tile & 1))
                    if x >= units_across * block * across:
                        continue
                out = pointer(_row_at(planes, component, y, stride), x, np.uint8)
                quantization = pointer(data, offsets[3 * component], np.uint8)
                coefficients = pointer(tiles, tile * _TILE_BYTES, np.int16)
                start, span = (block * first * across, block * across * LANES) if component else (x, block * LANES)
                # The chroma filter reaches two pixels beyond the window.
                if not (upper - 2 - unit_height < top < lower + 2 and left - 2 - span < start < right + 2):
                    idct.clear_tile(coefficients)
                elif not idct.invert_tile(coefficients, quantization, size, work, out, stride):
                    return False
        # A unit's last row waits for the chroma below it.
        while written < (top + unit_height - 1 if top + unit_height < height else height):
            if upper <= written < lower:
                _write_row(planes, stride, written, shape, lines, pointer(rgb, 0, np.uint8))
            written += 1
    return _ends_with(int64(_END_OF_IMAGE), limit - position, data, at, end)
