"""The last stage: frames of one episode, joined on the channel axis with the oldest first."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import MixedSizes
from feedline.core.ops import Draws, Image, StackOp
from feedline.core.scaling import centre_and_spread, is_uniform
from feedline.core.spec import Spec, pixel_type
from feedline.pipeline.rendering import Renderer, Shaped

_BYTES_AT_ONCE = 1 << 19  # So that rendered frames are still in the L2 cache when they are read again.


def joined(frames: Sequence[NDArray[Any] | None], layout: str) -> NDArray[Any]:
    """Joins frames on the channel axis, adding one for masks if there are several. None stands for zeros."""
    newest: NDArray[Any] = next(frame for frame in reversed(frames) if frame is not None)
    if len(frames) == 1:
        return newest
    arrays = [np.zeros_like(newest) if frame is None else frame for frame in frames]
    if any(array.shape != newest.shape for array in arrays):
        raise MixedSizes("the frames of its stack differ in size. Pass size=(height, width) to resize them.")
    stack: NDArray[Any] = (np.concatenate if newest.ndim == 3 else np.stack)(arrays, 0 if layout == "CHW" else -1)
    return stack


class Stacker:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._op = spec, next((each for each in spec.augment[-1:] if isinstance(each, StackOp)), None)
        if self._op:
            spec = dataclasses.replace(spec, augment=spec.augment[:-1], normalize=None, dtype="float32")
        self.renderer = Renderer(spec)
        """Renders each single frame of a stack."""
        self._uint8_stacker = None
        if spec.normalize and spec.layout == "HWC" and is_uniform(centre_and_spread(spec.normalize)):
            # Bytes interleave far faster than floats, and with one scaling for all, they can be normalized afterwards.
            self._uint8_stacker = Stacker(dataclasses.replace(spec, normalize=None, dtype="float32"))

    @property
    def changes_single_frames(self) -> bool:
        return self._op is not None

    def finished(self, frames: Sequence[NDArray[Any] | None], draws: Draws) -> NDArray[Any]:
        stack = joined(frames, self._spec.layout)
        if not self._op:
            return stack
        out = np.empty(stack.shape, np.float32)
        self._write_by_op(stack.ravel(), np.arange(len(stack)) * stack[0].size, stack.shape[1:], [draws], out)
        return out

    def form(self, key: str, first: Image) -> Shaped:
        shape = list(self.renderer.form(key, first)[2])
        shape[0 if self._spec.layout == "CHW" else 2] *= self._spec.stack
        return key, pixel_type(self._spec).str, tuple(shape)

    def write_many(
        self, first: Image, distances: NDArray[np.int64], blanks: NDArray[np.bool_], draws: Sequence[Draws], out: Image
    ) -> None:
        """Like `finished`, for many stacks of cached images. `distances` has their byte offsets from `first`."""
        from feedline.imaging.precompiled import frame_stack  # Importing may compile it, so do that only here.

        spec, renderer, (count, stack) = self._spec, self.renderer, distances.shape
        pixels = first.shape[0] * first.shape[1]
        size = out.shape[1] // (stack * (4 if self._op else 1))
        unit = size if spec.layout == "CHW" else size // pixels
        if renderer.only_copies(first) and self._op:
            self._write_by_op(first.ravel(), distances.ravel(), first.shape[:2], draws, out)
        elif renderer.only_copies(first):
            frame_stack.interleave(first.ravel(), distances.ravel(), stack, unit, out.ravel())
        elif self._uint8_stacker:
            as_uint8 = np.empty((count, out.shape[1] // pixel_type(spec).itemsize), np.uint8)
            self._uint8_stacker.write_many(first, distances, blanks, draws, as_uint8)
            renderer.write_uint8(as_uint8.reshape(count * first.shape[0], -1, 1), out.ravel())
        elif spec.layout == "CHW" and not self._op:
            renderer.write_many(first, distances, draws, out)
        else:
            at_once = max(1, _BYTES_AT_ONCE // (stack * size))
            frames, places = np.empty(at_once * stack * size, np.uint8), np.arange(at_once * stack) * size
            for start in range(0, count, at_once):
                part = slice(start, start + at_once)
                made = distances[part].size
                renderer.write_many(first, distances[part], draws[part], frames[: made * size])
                if not self._op:
                    frame_stack.interleave(frames[:size], places[:made], stack, unit, out[part].ravel())
                else:
                    self._write_by_op(
                        frames, np.arange(0, made * size, pixels), first.shape[:2], draws[part], out[part]
                    )
        if blanks.any():
            samples, slots = np.nonzero(blanks)
            out.reshape(count, -1, stack, unit)[samples, :, slots] = 0

    def _write_by_op(
        self, pixels: Image, starts: NDArray[np.int64], size: Sequence[int], draws: Sequence[Draws], out: NDArray[Any]
    ) -> None:
        assert self._op is not None
        own, scaling = np.asarray(draws)[:, -self._op.DRAWS :], centre_and_spread(self._spec.normalize)[:, 0]
        self._op.write(pixels, starts, size, own, scaling, out)
