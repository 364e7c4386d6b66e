"""The fused kernel: window, resize, colour, normalization and layout, one output row at a time.

A row stays in the L1 cache from the decoded image to the outgoing buffer. The arithmetic is plain IEEE float32 and
integers, with no fast-math, so every host gives the same bytes.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, Pointer, float32, int64, kernel, step
from feedline.imaging.simd.float32 import add_tap, float_bits, halves, pointer, store_bytes
from feedline.imaging.simd.int32 import LANES, fence, load, prefetch, stream_line, stream_scaled

Bytes = NDArray[np.uint8]

RGB, BGR, LUMA, MEAN = range(4)
_ROWS_AHEAD = 6
_BOX, _UPSCALING_BOX, _LINEAR = range(3)


@step
def _taps(source: int, target: int, method: int, taps: int, first: Pointer, weights: Pointer) -> None:
    """Computes, for each target pixel of one axis, its first source pixel and the weights from there on.

    The positions follow OpenCV's, down to its precision, since a floor at an exact edge depends on that.
    """
    inverse = target / source
    scale = 1.0 / inverse
    for i in range(target):
        at = i * taps
        if method == _BOX:
            low = i * scale
            high = low + scale
            start = int(low)
            for k in range(taps):
                end = start + k + 1.0
                cover = (high if high < end else end) - (low if k == 0 else end - 1.0)
                counts = cover > 1e-9 and start + k < source
                weights[at + k] = cover * inverse if counts else 0.0
        else:
            if method == _LINEAR:
                centre = (i + 0.5) * scale - 0.5
                start = math.floor(centre)
                share = centre - start
            else:
                start = int(i * scale)
                share = float32((i + 1) - (start + 1) * inverse)
                share = 0.0 if share <= 0 else share - math.floor(share)
            if start < 0:
                start, share = 0, 0.0
            if start >= source - 1:
                start, share = source - 1, 0.0
            weights[at] = 1.0 - share
            weights[at + 1] = share
        first[i] = start


@step
def _lay_out_columns(first: Pointer, weights: Pointer, taps: int, width: int, starts: Pointer, lanes: Pointer) -> int:
    """Rearranges the results of `_taps` for `add_tap`, and returns how many of the taps any pixel uses."""
    used = 1
    for x in range((width + 3) & -4):
        own = x if x < width else 0
        starts[x] = 3 * first[own]
        for k in range(taps):
            weight, at = weights[own * taps + k], 4 * ((x & -4) * taps + 4 * k + (x & 3))
            lanes[at] = lanes[at + 1] = lanes[at + 2] = lanes[at + 3] = weight
            used = k + 1 if weight != 0 and k >= used else used
    return used


@step
def _tap_count(source: int, target: int, method: int) -> int:
    """How many source pixels can touch one target pixel, rounded up to a whole number of pairs."""
    if method != _BOX:
        return 2
    return (source // target + (1 if source % target == 0 else 3)) // 2 * 2


@step
def _blend_rows(top: Pointer, stride: int, weights: Pointer, taps: int, row: Pointer, count: int) -> None:
    """The weighted sum of image rows, two at a time. A row of weight 0 may lie outside, and is not read."""
    for k in range(0, taps, 2):
        a, b = weights[k], weights[k + 1]
        upper = pointer(top, k * stride, np.uint8)
        lower = pointer(upper, stride if b > 0 else 0, np.uint8)
        if k == 0:
            for i in range(count):
                row[i] = a * np.float32(upper[i]) + b * np.float32(lower[i])
        elif a > 0:
            for i in range(count):
                row[i] += a * np.float32(upper[i]) + b * np.float32(lower[i])


@step
def _blend_columns(
    row: Pointer, starts: Pointer, lanes: Pointer, taps: int, used: int, line: Pointer, width: int
) -> None:
    """One output row, rounded to uint8 so that all later stages see whole levels."""
    for x in range(0, width, 4):
        total, own = halves(), pointer(starts, 8 * x, np.int64)
        for k in range(used):
            weights = pointer(lanes, 16 * (x * taps + 4 * k), np.float32)
            total = add_tap(total, pointer(row, 12 * k, np.float32), own, weights)
        store_bytes(line, 3 * x, total)


@step
def _halve(upper: Pointer, stride: int, means: Pointer, line: Pointer, width: int) -> None:
    """Halves the size, with the result of the two blends but far faster. It writes one byte past the row's end."""
    lower = pointer(upper, stride, np.uint8)
    for i in range(6 * width - 3):
        means[i] = (upper[i] + upper[i + 3] + lower[i] + lower[i + 3] + 2) >> 2
    for x in range(width):
        pointer(line, 3 * x, np.uint32)[0] = pointer(means, 6 * x, np.uint32)[0]


@step
def _arrange(rgb: Pointer, width: int, color: int, planar: int, out: Pointer) -> None:
    """Converts one row to the output's colours and, if `planar`, to one channel after the other."""
    if color >= LUMA:
        # OpenCV's fixed-point luma, or thirds that round every sum up to 765 correctly.
        r, g, b = (9798, 19235, 3735) if color == LUMA else (10923, 10923, 10923)
        for x in range(width):
            out[x] = np.uint32(r * rgb[3 * x] + g * rgb[3 * x + 1] + b * rgb[3 * x + 2] + 16384) >> 15
    elif planar:
        red, blue = (0, 2 * width) if color == RGB else (2 * width, 0)
        for x in range(width):
            out[red + x], out[width + x], out[blue + x] = rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2]
    else:
        for x in range(width):
            out[3 * x], out[3 * x + 1], out[3 * x + 2] = rgb[3 * x + 2], rgb[3 * x + 1], rgb[3 * x]


@step
def _half_bits(value: float) -> int:
    """The bits of the nearest float16. It uses integer arithmetic, since not every processor has the conversion."""
    bits: int = float_bits(value)
    size = bits & 0x7FFFFFFF
    if size < 0x38800000:  # Subnormal: adding 0.5 makes the processor round at the right bit.
        half: int = float_bits(abs(value) + np.float32(0.5)) - 0x3F000000
    else:
        half = (size - 0x38000000 + 0xFFF + ((size >> 13) & 1)) >> 13
    return (0x7C00 if size >= 0x47800000 else half) | ((bits >> 16) & 0x8000)


@step
def _write(levels: Pointer, centre: Pointer, spread: Pointer, count: int, value_size: int, out: Pointer) -> None:
    """Writes `(level - centre) / spread`. Multiplying by a reciprocal instead would change half of the 256 values."""
    if value_size == 4:
        singles = pointer(out, 0, np.float32)
        for i in range(count):
            singles[i] = (np.float32(levels[i]) - centre[i]) / spread[i]
    elif value_size == 2:
        shorts = pointer(out, 0, np.uint16)
        for i in range(count):
            shorts[i] = _half_bits((np.float32(levels[i]) - centre[i]) / spread[i])
    else:
        for i in range(count):
            out[i] = levels[i]


@step
def stream(source: Pointer, out: Pointer, address: int, size: int) -> None:
    """Copies with non-temporal stores: a batch exceeds the caches, and a plain store would first fetch each line."""
    head = -address & 63 if -address & 63 < size else size
    tail = size - (size - head) % 64
    for at in range(head, tail, 64):
        stream_line(source, out, at)
    for i in range(head + size - tail):
        at = i if i < head else i - head + tail
        out[at] = source[at]


@step
def _padded(size: int) -> int:
    return (size + 63) & -64


@step
def _mirror(levels: Pointer, width: int, depth: int, out: Pointer) -> None:
    if depth == 1:
        for x in range(width):
            out[x] = levels[width - 1 - x]
    else:
        for x in range(width):
            at = 3 * (width - 1 - x)
            out[3 * x], out[3 * x + 1], out[3 * x + 2] = levels[at], levels[at + 1], levels[at + 2]


_WINDOW = numba.types.Array(numba.uint8, 3, "A", readonly=True)


@kernel(numba.void(_WINDOW, numba.int64[::1], *[numba.int64] * 5, numba.float32[::1], BYTES))
def render(
    window: Bytes,
    items: NDArray[np.int64],
    height: int,
    width: int,
    linear: int,
    color: int,
    planar: int,
    scaling: NDArray[np.float32],
    out: Bytes,
) -> None:
    """Renders RGB pixels as `height` × `width`; or grey ones, which must have that size already.

    Each of `items` is one sample: twice its byte offset from `window`, plus 1 to mirror it. `scaling` is three centres
    and three spreads, by output channel. `out` holds exactly the samples, as bytes, so its length determines the size
    of a value.
    """
    rows, columns, depth = window.shape
    stride = window.strides[0]
    channels = 1 if color >= LUMA else 3
    count = width * channels
    value_size = len(out) // (len(items) * height * count)
    # As in OpenCV, a two-tap filter replaces area averaging on both axes if either axis is enlarged.
    method = _LINEAR if linear else _BOX if rows >= height and columns >= width else _UPSCALING_BOX
    down, across = _tap_count(rows, height, method), _tap_count(columns, width, method)
    row_length = (columns + across + 1) * 3  # Taps of weight 0 and the spare lanes read past the last pixel.

    row_size, line_size = _padded(4 * row_length), _padded(12 * width)
    lanes_size = _padded(16 * (width + 3) * across)
    taps_size = 4 * (height * (down + 1) + width * (across + 3) + 6)
    scratch = np.empty(64 + lanes_size + row_size + 6 * line_size + taps_size, np.uint8)
    lanes = pointer(scratch, -int64(scratch.ctypes.data) & 63, np.float32)
    row = pointer(lanes, lanes_size, np.float32)
    centre = pointer(row, row_size, np.float32)
    spread = pointer(centre, line_size, np.float32)
    line = pointer(spread, line_size, np.uint8)
    arranged = pointer(line, line_size, np.uint8)
    mirrored = pointer(arranged, line_size, np.uint8)
    values = pointer(mirrored, line_size, np.uint8)
    first_row = pointer(values, line_size, np.int32)
    row_weights = pointer(first_row, 4 * height, np.float32)
    first_column = pointer(row_weights, 4 * height * down, np.int32)
    column_weights = pointer(first_column, 4 * width, np.float32)
    starts = pointer(column_weights, 4 * width * across, np.int64)

    resizing, used = rows != height or columns != width, 0
    if resizing:
        _taps(rows, height, method, down, first_row, row_weights)
        _taps(columns, width, method, across, first_column, column_weights)
        used = _lay_out_columns(first_column, column_weights, across, width, starts, lanes)
        for i in range(columns * 3, row_length):
            row[i] = 0
    for channel in range(channels):
        first, apart = (channel * width, 1) if planar else (channel, channels)
        for x in range(width):
            centre[first + apart * x], spread[first + apart * x] = scaling[channel], scaling[3 + channel]
    runs, run = (channels, width) if planar else (1, count)
    for at in range(len(items) * height):
        sample, y = at // height, at % height
        item = pointer(items, 0, np.int64)[sample]
        levels = pointer(window, (item >> 1) + (first_row[y] if resizing else y) * stride, np.uint8)
        # The processor's own prefetcher stops at each page's end, and at each row's end in a window.
        coming = pointer(levels, _ROWS_AHEAD * stride, np.uint8)
        if y + _ROWS_AHEAD >= height and sample + 1 < len(items):
            jump = (pointer(items, 0, np.int64)[sample + 1] >> 1) - (item >> 1) - rows * stride
            coming = pointer(coming, jump, np.uint8)
        for ahead in range(2 if rows > height else 1):
            for i in range(0, columns * depth, 64):
                prefetch(coming, ahead * stride + i)
        if rows == 2 * height and columns == 2 * width:
            _halve(levels, stride, pointer(row, 0, np.uint8), line, width)
            levels = line
        elif resizing:
            _blend_rows(levels, stride, pointer(row_weights, 4 * y * down, np.float32), down, row, columns * 3)
            # A constant count lets the compiler unroll the common cases.
            if used == 2:
                _blend_columns(row, starts, lanes, across, 2, line, width)
            elif used == 3:
                _blend_columns(row, starts, lanes, across, 3, line, width)
            elif used == 4:
                _blend_columns(row, starts, lanes, across, 4, line, width)
            else:
                _blend_columns(row, starts, lanes, across, used, line, width)
            levels = line
        if item & 1:
            _mirror(levels, width, depth, mirrored)
            levels = mirrored
        if depth == 3 and (planar or color != RGB):
            _arrange(levels, width, color, planar, arranged)
            levels = arranged
        for c in range(runs):
            offset = ((sample * runs + c) * height + y) * run * value_size
            target = pointer(out, offset, np.uint8)
            part = pointer(levels, c * run, np.uint8)
            less, by = pointer(centre, 4 * c * run, np.float32), pointer(spread, 4 * c * run, np.float32)
            if value_size == 4 and run % LANES == 0 and int64(out.ctypes.data) % 64 == 0:
                for i in range(0, run, LANES):
                    stream_scaled(load(part, i), less, by, pointer(target, 0, np.float32), i)
                continue
            # uint8 output is often read again at once, so it is written through the cache.
            _write(part, less, by, run, value_size, target if value_size == 1 else values)
            if value_size > 1:
                stream(values, target, int64(out.ctypes.data) + offset, run * value_size)
    fence()
    scratch[0] = 0  # Numba frees an array after its last use, and pointers do not count as one.
