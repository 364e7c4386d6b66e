"""The kernel that joins frames into stacks."""

import numba
import numpy as np
from numpy.typing import NDArray

from feedline.imaging.compiling import BYTES, READ_BYTES, Pointer, int64, kernel, step
from feedline.imaging.kernels.render import stream
from feedline.imaging.simd.float32 import pointer
from feedline.imaging.simd.int32 import fence

Bytes = NDArray[np.uint8]
_PIXELS_AT_ONCE = 512


@step
def _interleave(base: Pointer, starts: Pointer, stack: int, at: int, count: int, unit: int, line: Pointer) -> None:
    if stack == 4 and unit == 1:  # The usual stack of grey levels, in a form that the compiler vectorizes.
        a, b = pointer(base, starts[0] + at, np.uint8), pointer(base, starts[1] + at, np.uint8)
        c, d = pointer(base, starts[2] + at, np.uint8), pointer(base, starts[3] + at, np.uint8)
        for i in range(count):
            line[4 * i], line[4 * i + 1], line[4 * i + 2], line[4 * i + 3] = a[i], b[i], c[i], d[i]
        return
    for k in range(stack):
        if unit % 4 == 0:
            words, size = pointer(base, starts[k] + at * unit, np.uint32), unit >> 2
            interleaved = pointer(line, k * unit, np.uint32)
            for part in range(size):
                for i in range(count):
                    interleaved[i * size * stack + part] = words[i * size + part]
        else:
            octets = pointer(base, starts[k] + at * unit, np.uint8)
            for part in range(unit):
                for i in range(count):
                    line[(i * stack + k) * unit + part] = octets[i * unit + part]


@kernel(numba.void(READ_BYTES, numba.int64[::1], numba.int64, numba.int64, BYTES))
def interleave(first: Bytes, distances: NDArray[np.int64], stack: int, unit: int, out: Bytes) -> None:
    """Joins every `stack` frames into one sample of `out`. `distances` are the frames' byte offsets from `first`.

    The frames are interleaved `unit` bytes at a time: a pixel for channels last, or a whole frame for channels first.
    """
    size, base, address = len(first), pointer(first, 0, np.uint8), int64(out.ctypes.data)
    scratch = np.empty(1 if unit == size else _PIXELS_AT_ONCE * stack * unit, np.uint8)
    line, pixels = pointer(scratch, 0, np.uint8), size // unit
    for frame in range(0, len(distances), 1 if unit == size else stack):
        starts = pointer(distances, 8 * frame, np.int64)
        for at in range(0, pixels, _PIXELS_AT_ONCE):
            source, length, offset = pointer(base, starts[0], np.uint8), size, frame * size + at * stack * unit
            if unit < size:
                count = _PIXELS_AT_ONCE if at + _PIXELS_AT_ONCE < pixels else pixels - at
                _interleave(base, starts, stack, at, count, unit, line)
                source, length = line, count * stack * unit
            stream(source, pointer(out, offset, np.uint8), address + offset, length)
    fence()
    scratch[0] = 0  # Numba frees an array after its last use, and pointers do not count as one.
