"""An environment's frames as a stream with some spec serves them, stacks and windows included."""

import collections
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.core.scaling import centre_and_spread
from feedline.core.spec import Spec
from feedline.pipeline import stacking
from feedline.pipeline.live import Live, key_of_first_image


def is_state(shape: tuple[int, ...]) -> bool:
    """Whether an observation is a vector or poses, which a stream stacks but does not preprocess."""
    return len(shape) == 1 or shape[1:] == (2, 7)


class Observer:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._live = spec, Live(spec)
        self._frames: collections.deque[NDArray[Any] | None] = collections.deque()

    def first(self, frame: Any) -> NDArray[Any]:
        self._frames.clear()
        return self.next(frame)

    def next(self, frame: Any) -> NDArray[Any]:
        image = np.array(frame) if (as_it_is := is_state(np.shape(frame))) else self._live(frame)
        if windows := self._spec.windows:
            key = "state" if as_it_is else key_of_first_image(self._spec)
            if key in windows:
                return self._window(image, key, windows[key])
        if len(self._frames) == self._spec.stack:
            self._frames.popleft()
        padding = image if self._spec.pad == "first" else None
        self._frames.extend([*[padding] * (self._spec.stack - len(self._frames) - 1), image])
        if as_it_is and self._spec.stack > 1:
            return np.array([np.zeros_like(image) if each is None else each for each in self._frames])
        return stacking.joined(self._frames, self._spec.layout)

    def _window(self, image: NDArray[Any], key: str, offsets: tuple[int, ...]) -> NDArray[Any]:
        if max(offsets) > 0:
            raise OptionError(f"The window of {key!r} has steps to come, which an environment cannot give. Drop those.")
        frames = self._frames
        frames.append(image)
        if len(frames) > 1 - min(offsets):
            frames.popleft()
        padding = frames[0] if self._spec.pad == "first" else np.zeros_like(image)
        return np.array([frames[offset - 1] if -offset < len(frames) else padding for offset in offsets])

    def bounds(self, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        """The lowest and highest value that an observation can have, computed with the stream's own arithmetic."""
        if self._spec.image_transform is not None:  # Its result may have any scale.
            return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
        if self._spec.normalize is None:
            return 0, 255
        centre, spread = centre_and_spread(self._spec.normalize)
        ends = np.append((np.array([[0], [255]], np.float32) - centre) / spread, 0).astype(dtype)
        return ends.min(), ends.max()
