"""Normalizing a batch that has travelled as uint8. The two float32 operations are those of the workers' kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.client.buffers import Buffers
from feedline.core import scaling
from feedline.core.spec import Spec, pixel_type

_VALUES_AT_ONCE = 1 << 16  # As float32, they stay in the processor's second cache between the steps.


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
        # Rows of values, and for each the channel of every value in it, as a cycle.
        if scaling.is_uniform(self._scaling):
            length, cycle = levels[0].size, [np.array(0)]
        elif is_planar:
            length, cycle = levels[0, 0].size, list(map(np.array, range(3)))
        else:
            length, cycle = levels[0, 0].size, [np.arange(levels[0, 0].size) % 3]
        shape, rows = (-1, len(cycle), length), max(1, _VALUES_AT_ONCE // length)
        source, target = levels.reshape(shape), out.reshape(shape)
        scratch = np.empty((rows, length), np.float32 if self._dtype == np.float32 else np.intp)
        steps = self._in_single if self._dtype == np.float32 else self._by_table
        for phase, channels in enumerate(cycle):
            steps(source[:, phase], channels, scratch, target[:, phase])
        return out

    def _in_single(
        self, source: NDArray[Any], channels: NDArray[Any], scratch: NDArray[Any], target: NDArray[Any]
    ) -> None:
        centre, spread = self._scaling[0][channels], self._scaling[1][channels]
        is_centred = bool(np.any(centre))
        for start in range(0, len(source), len(scratch)):
            part = slice(start, start + len(scratch))
            values = scratch[: len(source[part])]
            values[...] = source[part]
            if is_centred:
                values -= centre
            np.divide(values, spread, out=target[part])

    def _by_table(
        self, source: NDArray[Any], channels: NDArray[Any], scratch: NDArray[Any], target: NDArray[Any]
    ) -> None:
        """NumPy converts to float16 several times slower than it looks a value up."""
        centre, spread = self._scaling[:, :, None]
        with np.errstate(over="ignore"):
            table = ((np.arange(256, dtype=np.float32) - centre) / spread).astype(self._dtype).ravel()
        for start in range(0, len(source), len(scratch)):
            part = slice(start, start + len(scratch))
            places = np.add(source[part], 256 * channels, out=scratch[: len(source[part])], dtype=np.intp)
            table.take(places, out=target[part], mode="wrap")
