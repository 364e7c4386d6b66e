"""Rebuilds the arrays of a batch that arrived as frames, and normalizes those that arrived as uint8."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.client.buffers import Buffers
from feedline.client.pieces import Pieces
from feedline.core import scaling
from feedline.core.spec import Spec, pixel_type
from feedline.protocol.batch_layout import Placed

_VALUES_AT_ONCE = 1 << 16  # As float32, this many stay in the L2 cache between the steps.
_LONGEST_ROW = 1 << 14


class Finisher:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._dtype = spec, pixel_type(spec)
        self._scaling = scaling.centre_and_spread(spec.normalize, spec.color == "bgr")
        self.buffers = Buffers(most_spare=8)

    def copied(self, pieces: Pieces, array: Placed) -> NDArray[Any]:
        pieces.copy(array.offset, out := self.buffers.take(array.nbytes))
        return out.view(array.dtype).reshape(array.shape)

    def normalized(self, pieces: Pieces, array: Placed) -> NDArray[Any]:
        """Uses the same two float32 operations as the workers' kernel, so the bytes are identical."""
        shape, offset = array.shape, array.offset
        out = self.buffers.take(math.prod(shape) * self._dtype.itemsize).view(self._dtype)
        rows = self._as_rows(shape)
        centre, spread = (each[self._channels(rows)] for each in self._scaling)
        starts, is_centred = (256 * self._channels(rows)).astype(np.uint16), centre.any()
        step = math.prod(rows) * max(1, _VALUES_AT_ONCE // math.prod(rows))
        for start in range(0, len(out), step):
            part = out[start : start + step]
            flat = part if self._dtype == np.float32 else np.empty(len(part), np.uint16)
            pieces.copy(offset + start, flat)
            values = flat.reshape(-1, *rows)
            if flat is part:
                if is_centred:
                    values -= centre
                values /= spread
            else:
                values += starts
                self._float16_table.take(flat, out=part, mode="wrap")
        return out.reshape(shape)

    def _as_rows(self, shape: list[int]) -> tuple[int, int]:
        """Returns the count and length of rows after which the channels repeat. Long rows cut NumPy's overhead."""
        is_planar = self._spec.layout == "CHW"
        scaling.check_channels(self._spec.normalize, self._scaling, shape[1 if is_planar else 3] // self._spec.stack)
        if scaling.is_uniform(self._scaling):
            return 1, 1
        if is_planar:
            return 3, shape[2] * shape[3]
        height, length = shape[1], shape[2] * shape[3]
        return 1, length * max(each for each in range(1, max(1, _LONGEST_ROW // length) + 1) if height % each == 0)

    @staticmethod
    def _channels(rows: tuple[int, int]) -> NDArray[np.intp]:
        """Returns the channel of each value in such rows, in a shape that broadcasts."""
        return np.arange(3)[:, None] if rows[0] == 3 else np.arange(rows[1]) % 3

    @functools.cached_property
    def _float16_table(self) -> NDArray[Any]:
        """The float16 result for each channel and pixel value. A lookup is several times faster than converting."""
        centre, spread = self._scaling[:, :, None]
        with np.errstate(over="ignore"):
            return np.ravel((np.arange(256, dtype=np.float32) - centre) / spread).astype(self._dtype)
