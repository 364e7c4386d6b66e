"""Normalizing a batch that has travelled as uint8. The two float32 operations are those of the workers' kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.client.buffers import Buffers
from feedline.core import scaling
from feedline.core.spec import Spec, pixel_type

_VALUES_AT_ONCE = 1 << 16  # As float32, they stay in the processor's second cache between the steps.
_LONGEST_ROW = 1 << 14
_Parts = list[tuple[NDArray[Any], NDArray[Any]]]


class Finisher:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._dtype = spec, pixel_type(spec)
        self._scaling = scaling.centre_and_spread(spec.normalize, spec.color == "bgr")
        self.buffers = Buffers(most_spare=4)

    def normalized(self, levels: NDArray[np.uint8]) -> NDArray[Any]:
        is_planar = self._spec.layout == "CHW"
        scaling.check_channels(
            self._spec.normalize, self._scaling, levels.shape[1 if is_planar else 3] // self._spec.stack
        )
        out = self.buffers.take(levels.size * self._dtype.itemsize).view(self._dtype).reshape(levels.shape)
        # The batch is taken as rows. `cycle` has the channels of a row's values, for as many rows as differ in them.
        cycle = [np.array(0)]
        if is_planar:
            length = levels[0, 0].size
            cycle = cycle if scaling.is_uniform(self._scaling) else list(map(np.array, range(3)))
        else:
            height, length = len(levels[0]), levels[0, 0].size  # NumPy has a cost for each row, so they are joined.
            length *= max(each for each in range(1, max(1, _LONGEST_ROW // length) + 1) if height % each == 0)
            cycle = cycle if scaling.is_uniform(self._scaling) else [np.arange(length) % 3]
        source, target = (each.reshape(-1, len(cycle), length) for each in (levels, out))
        step = max(1, _VALUES_AT_ONCE // length)
        parts = [slice(start, start + step) for start in range(0, len(source), step)]
        finish = self._in_single if self._dtype == np.float32 else self._by_table
        for phase, channels in enumerate(cycle):
            finish([(source[part, phase], target[part, phase]) for part in parts], channels)
        return out

    def _in_single(self, parts: _Parts, channels: NDArray[Any]) -> None:
        centre, spread = self._scaling[0][channels], self._scaling[1][channels]
        is_centred = bool(np.any(centre))
        for levels, values in parts:
            values[...] = levels
            if is_centred:
                values -= centre
            values /= spread

    def _by_table(self, parts: _Parts, channels: NDArray[Any]) -> None:
        """NumPy converts to float16 several times slower than it looks a value up."""
        centre, spread = self._scaling[:, :, None]
        with np.errstate(over="ignore"):
            table = ((np.arange(256, dtype=np.float32) - centre) / spread).astype(self._dtype).ravel()
        starts = np.array(256 * channels, np.uint16, ndmin=1)
        for levels, values in parts:
            table.take(levels + starts if starts.any() else levels, out=values, mode="wrap")
