"""The kernel for a slight bilinear warp of whole stacks, straight to floats.

The warp is so slight that long runs of a row share one source offset, so plain vector loads can replace gathers.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, READ_BYTES, Pointer, float32, int64, kernel, step
from feedline.imaging.kernels.render import stream
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int32 import LANES, all_lanes, fence, leading_zeros, load, prefetch, store, store_floats

Bytes = NDArray[np.uint8]
_BITS = 14
_RECIPROCALS = (1 << 16) // np.arange(LANES + 1).clip(1)
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)
_VALUES_AT_ONCE = 256  # Small, so that the stores drain to memory while the next values are computed.


@step
def _pad(plane: Pointer, height: int, width: int, margin: int, stride: int, padded: Pointer) -> None:
    """Pads a plane by repeating its edges. A store may overrun by up to a vector, which later stores overwrite."""
    for y in range(height + 2 * margin):
        inside = 0 if y < margin else y - margin if y - margin < height else height - 1
        row, out = pointer(plane, inside * width, np.uint8), pointer(padded, y * stride, np.uint8)
        left, right = all_lanes(row[0]), all_lanes(row[width - 1])
        for x in range(0, margin, LANES):
            store(out, x, left)
        if width < LANES:
            for x in range(width):
                out[margin + x] = row[x]
        else:
            for x in range(0, width - LANES, LANES):
                store(out, margin + x, load(row, x))
            store(out, margin + width - LANES, load(row, width - LANES))
        for x in range(0, margin, LANES):
            store(out, margin + width + x, right)


@step
def _source(warp: Pointer, x: float, y: float, shape: tuple[int, int, int, int]) -> tuple[int, int]:
    """The source position of an output pixel in the padded plane, in fixed point."""
    height, width, margin, _ = shape
    scale, edge = float32(1 << _BITS) / (warp[6] * x + warp[7] * y + float32(1)), float32((margin << _BITS) + 32)
    u = int64((warp[0] * x + warp[1] * y + warp[2]) * scale + edge)
    v = int64((warp[3] * x + warp[4] * y + warp[5]) * scale + edge)
    widest, tallest = (width + 2 * margin + LANES - 2) << _BITS, (height + 2 * margin - 2) << _BITS
    u, v = u if u > 0 else 0, v if v > 0 else 0
    return u if u < widest else widest, v if v < tallest else tallest


@step
def _locate(warp: Pointer, y: int, shape: tuple[int, int, int, int], places: Pointer, count: int) -> None:
    """For each x of a row, stores the offset to its upper left source pixel, and the fractions past that in 256ths.

    Within one vector, the warp is approximated as linear.
    """
    lanes = load(pointer(_LANE_NUMBERS, 0, np.int32), 0)
    u, v = _source(warp, float32(0), float32(y), shape)
    for x in range(0, shape[1], LANES):
        span = LANES if x + LANES < shape[1] else shape[1] - x
        next_u, next_v = _source(warp, float32(x + span), float32(y), shape)
        share = _RECIPROCALS[span]
        us, vs = lanes * ((next_u - u) * share >> 16) + u, lanes * ((next_v - v) * share >> 16) + v
        store(places, x, (vs >> _BITS) * shape[3] + (us >> _BITS) - lanes - x)
        store(places, count + x, us >> (_BITS - 8) & 255)
        store(places, 2 * count + x, vs >> (_BITS - 8) & 255)
        u, v = next_u, next_v


@kernel(
    numba.void(
        READ_BYTES, numba.int64[::1], *[numba.int64] * 3, numba.float32[::1], numba.float32, numba.float32, BYTES
    )
)
def warp_stacks(
    first: Bytes,
    distances: NDArray[np.int64],
    height: int,
    width: int,
    margin: int,
    warps: NDArray[np.float32],
    centre: float,
    spread: float,
    out: Bytes,
) -> None:
    """Warps each sample into `out`. `distances` are the planes' byte offsets from `first`.

    `warps` has nine numbers for each sample: eight of a perspective matrix, and the brightness to add.
    """
    samples, area = len(warps) // 9, height * width
    planes, count = len(distances) // samples, (width + 2 * LANES - 1) & -LANES
    stride = width + 2 * margin + 3 * LANES
    padded_size, sums_size = stride * (height + 2 * margin + 1), area + LANES
    scratch = np.empty(4 * (6 * count + _VALUES_AT_ONCE + planes * sums_size) + planes * padded_size, np.uint8)
    values = pointer(scratch, 24 * count, np.float32)
    sums = pointer(values, 4 * _VALUES_AT_ONCE, np.int32)
    padded = pointer(sums, 4 * planes * sums_size, np.uint8)
    for sample in range(samples):
        warp = pointer(warps, 36 * sample, np.float32)
        for plane in range(planes):
            source = pointer(first, pointer(distances, 0, np.int64)[sample * planes + plane], np.uint8)
            _pad(source, height, width, margin, stride, pointer(padded, plane * padded_size, np.uint8))
        factor, shift, done = float32(1) / (float32(65536) * spread), warp[8] - centre / spread, 0
        for y in range(-1, height):
            # Positions are computed a row ahead, since a load that overlaps two recent stores has to wait for both.
            _locate(
                warp, y + 1, (height, width, margin, stride), pointer(scratch, 12 * count * (~y & 1), np.int32), count
            )
            places = pointer(scratch, 12 * count * (y & 1), np.int32)
            for plane in range(planes if sample + 1 < samples else 0):
                coming = pointer(distances, 0, np.int64)[(sample + 1) * planes + plane] + y * width
                for x in range(0, width, 64):
                    prefetch(pointer(first, coming, np.uint8), x)
            x = width if y < 0 else 0
            while x < width:
                across, down = load(places, count + x), load(places, 2 * count + x)
                for plane in range(planes):
                    at = plane * padded_size + places[x] + x
                    upper, lower = load(padded, at), load(padded, at + stride)
                    upper = (upper << 8) + (load(padded, at + 1) - upper) * across
                    lower = (lower << 8) + (load(padded, at + stride + 1) - lower) * across
                    store(sums, plane * sums_size + y * width + x, (upper << 8) + (lower - upper) * down)
                x += leading_zeros(load(places, x) - places[x])  # Lanes with another offset are redone.
            while done + _VALUES_AT_ONCE <= (y + 1) * width or (y == height - 1 and done < area):
                length = _VALUES_AT_ONCE if done + _VALUES_AT_ONCE < area else area - done
                for plane in range(planes):
                    own = pointer(sums, 4 * (plane * sums_size + done), np.int32)
                    for i in range(0, length, LANES):
                        store_floats(values, i, load(own, i), factor, shift)
                    offset = 4 * ((sample * planes + plane) * area + done)
                    address = int64(out.ctypes.data) + offset
                    stream(pointer(values, 0, np.uint8), pointer(out, offset, np.uint8), address, 4 * length)
                done += length
    fence()
    scratch[0] = 0  # Numba frees an array after its last use, and pointers do not count as one.
