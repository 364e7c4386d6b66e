"""The kernel of the imitation recipe's augmentation: a bilinear warp of whole stacks, straight to floats.

The warp is so slight that long runs of a row are taken from one distance, so plain vector loads do for gathers.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, READ_BYTES, Pointer, float32, int64, kernel, step
from feedline.imaging.kernels import stream
from feedline.imaging.lanes import pointer
from feedline.imaging.words import LANES, all_lanes, fence, leading_zeros, load, store

Bytes = NDArray[np.uint8]
_VALUES_AT_ONCE = 1024


@step
def _pad(plane: Pointer, height: int, width: int, margin: int, stride: int, padded: Pointer) -> None:
    """Repeats the edges. It reads and writes up to a vector beyond each row, in an order that mends that."""
    for y in range(height + 2 * margin):
        inside = 0 if y < margin else y - margin if y - margin < height else height - 1
        row, out = pointer(plane, inside * width, np.uint8), pointer(padded, y * stride, np.uint8)
        left, right = all_lanes(row[0]), all_lanes(row[width - 1])
        for x in range(0, margin, LANES):
            store(out, x, left)
        for x in range(0, width, LANES):
            store(out, margin + x, load(row, x))
        for x in range(0, margin, LANES):
            store(out, margin + width + x, right)


@step
def _locate(warp: Pointer, y: int, shape: tuple[int, int, int, int], places: Pointer, count: int) -> None:
    """For each x: how far away in the padded plane its upper left neighbour is, and its place past that in 256ths."""
    height, width, margin, stride = shape
    across, down = pointer(places, 4 * count, np.int32), pointer(places, 8 * count, np.int32)
    row, zero, edge = float32(y), float32(0), float32(256 * margin + 0.5)
    a, b, d, e, g, h = warp[0], warp[1] * row + warp[2], warp[3], warp[4] * row + warp[5], warp[6], warp[7] * row
    widest, tallest = float32(256 * (width + 2 * margin - 2)), float32(256 * (height + 2 * margin - 2))
    for x in range(count):
        column = float32(np.int32(x))
        scale = float32(256) / (g * column + h + float32(1))
        u, v = (a * column + b) * scale + edge, (d * column + e) * scale + edge
        u, v = u if u > zero else zero, v if v > zero else zero
        whole_u, whole_v = np.int32(u if u < widest else widest), np.int32(v if v < tallest else tallest)
        places[x] = (whole_v >> 8) * stride + (whole_u >> 8) - x
        across[x], down[x] = whole_u & 255, whole_v & 255


@kernel(numba.void(READ_BYTES, *[numba.int64] * 3, numba.float32[::1], numba.float32, numba.float32, BYTES))
def wobble(
    levels: Bytes,
    height: int,
    width: int,
    margin: int,
    warps: NDArray[np.float32],
    centre: float,
    spread: float,
    out: Bytes,
) -> None:
    """`levels` is samples of planes, and a vector of spare bytes. `warps` has nine numbers for each sample."""
    samples, area = len(warps) // 9, height * width
    planes, count = len(out) // (4 * samples * area), (width + 2 * LANES - 1) & -LANES
    stride = width + 2 * margin + 2 * LANES
    padded_size, sums_size = stride * (height + 2 * margin + 1), area + LANES
    scratch = np.empty(4 * (3 * count + _VALUES_AT_ONCE + planes * sums_size) + planes * padded_size, np.uint8)
    places = pointer(scratch, 0, np.int32)
    values = pointer(places, 12 * count, np.float32)
    sums = pointer(values, 4 * _VALUES_AT_ONCE, np.int32)
    padded = pointer(sums, 4 * planes * sums_size, np.uint8)
    for sample in range(samples):
        warp = pointer(warps, 36 * sample, np.float32)
        for plane in range(planes):
            source = pointer(levels, (sample * planes + plane) * area, np.uint8)
            _pad(source, height, width, margin, stride, pointer(padded, plane * padded_size, np.uint8))
        for y in range(height):
            _locate(warp, y, (height, width, margin, stride), places, count)
            x = 0
            while x < width:
                across, down = load(places, count + x), load(places, 2 * count + x)
                for plane in range(planes):
                    at = plane * padded_size + places[x] + x
                    upper, lower = load(padded, at), load(padded, at + stride)
                    upper = (upper << 8) + (load(padded, at + 1) - upper) * across
                    lower = (lower << 8) + (load(padded, at + stride + 1) - lower) * across
                    store(sums, plane * sums_size + y * width + x, (upper << 8) + (lower - upper) * down)
                x += leading_zeros(load(places, x) - places[x])  # Lanes beyond the run are done again.
        factor, shift = float32(1) / (float32(65536) * spread), warp[8] - centre / spread
        for plane in range(planes):
            for start in range(0, area, _VALUES_AT_ONCE):
                length = _VALUES_AT_ONCE if start + _VALUES_AT_ONCE < area else area - start
                own = pointer(sums, 4 * (plane * sums_size + start), np.int32)
                for i in range(length):
                    values[i] = float32(own[i]) * factor + shift
                offset = 4 * ((sample * planes + plane) * area + start)
                stream(
                    pointer(values, 0, np.uint8),
                    pointer(out, offset, np.uint8),
                    int64(out.ctypes.data) + offset,
                    4 * length,
                )
    fence()
    scratch[0] = 0  # Numba frees an array after its last use, and pointers do not count as one.
