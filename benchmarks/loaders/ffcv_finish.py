"""A custom FFCV operation that flips and normalizes, since FFCV's own two don't vectorize on a CPU."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation
from ffcv.pipeline.state import State
from numpy.typing import NDArray

from benchmarks.normalizing import coefficients
from benchmarks.workloads import Workload


class Finish(Operation):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self._workload = workload

    def declare_state_and_memory(self, previous: State) -> tuple[State, AllocationQuery]:
        dtype = np.dtype(np.float32)
        return replace(previous, jit_mode=True, dtype=dtype), AllocationQuery(previous.shape, dtype)

    def generate_code(self) -> Callable[..., NDArray[np.float32]]:
        scale, offset = (each[0].ravel() for each in coefficients(self._workload))
        height, width = self._workload.size
        flip_share = 0.5 if self._workload.crop else 0.0
        parallel_range = Compiler.get_iterator()

        def finish(images: NDArray[np.uint8], out: NDArray[np.float32]) -> NDArray[np.float32]:
            for number in parallel_range(len(images)):
                source, target = images[number].reshape(height, 3 * width), out[number].reshape(height, 3 * width)
                mirrored = np.random.random() < flip_share
                for y in range(height):
                    row, result = source[y], target[y]
                    if mirrored:
                        for x in range(width):
                            for channel in range(3):
                                value = np.float32(row[3 * (width - 1 - x) + channel])
                                result[3 * x + channel] = value * scale[channel] + offset[channel]
                    else:
                        for x in range(3 * width):
                            result[x] = np.float32(row[x]) * scale[x] + offset[x]
            return out

        finish.is_parallel = True
        return finish
