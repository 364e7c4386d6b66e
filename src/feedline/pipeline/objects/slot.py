"""The buffer of a batch that comes from a dataset object, and whose size is known only once it is made."""

from typing import Generic

import numpy as np
from numpy.typing import NDArray

from feedline.pipeline.interfaces import AnyBuffer, Buffers
from feedline.protocol.batch_layout import SMALL_BYTES, Parts, Placed

_SPARE_BYTES = 1 << 14


class ObjectSlot(Generic[AnyBuffer]):
    """It expects a batch as large as the last one. If that holds, large arrays are made in place and never copied."""

    def __init__(self, buffers: Buffers[AnyBuffer], expected_bytes: int) -> None:
        self._buffers, self._expected = buffers, expected_bytes
        self.buffer: AnyBuffer | None = None
        self._end = 0
        self._layout: list[Placed] = []

    def allocate(self, size: int) -> NDArray[np.uint8]:
        if SMALL_BYTES <= size <= self._expected - self._end:
            self.buffer = self.buffer or self._buffers.take(self._expected + _SPARE_BYTES)
            start, self._end = self._end, self._end + _aligned(size)
            return self.buffer.bytes[start : start + size]
        return np.empty(size, np.uint8)

    def fill(self, parts: Parts) -> None:
        """Copies the parts that are not yet in the buffer. If they do not fit, all go to a new one."""
        old, offsets = self.buffer, list(map(self._offset_of, parts))
        needed = sum(_aligned(part.nbytes) for part, offset in zip(parts, offsets, strict=True) if offset is None)
        buffer = old
        if buffer is None or self._end + needed > len(buffer.bytes):
            buffer = self._buffers.take(sum(_aligned(part.nbytes) for part in parts) + _SPARE_BYTES)
            offsets, self._end = [None] * len(parts), 0
        for number, (part, offset) in enumerate(zip(parts, offsets, strict=True)):
            if offset is None:
                offset, self._end = self._end, self._end + _aligned(part.nbytes)
                buffer.bytes[offset : offset + part.nbytes] = part
            self._layout.append(Placed(str(number), "|u1", [part.nbytes], offset))
        self.buffer = buffer
        if old is not None and old is not buffer:
            self._buffers.give_back(old)

    def layout(self) -> list[Placed]:
        return self._layout

    def _offset_of(self, part: NDArray[np.uint8]) -> int | None:
        if self.buffer is None or part.nbytes < SMALL_BYTES:
            return None
        offset = part.ctypes.data - self.buffer.bytes.ctypes.data
        return offset if 0 <= offset < self._end else None


def _aligned(size: int) -> int:
    return (size + 63) & -64
