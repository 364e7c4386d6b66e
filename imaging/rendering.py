"""A spec's pixel stages, applied to one decoded image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.core.scaling import centre_and_spread
from feedline.core.spec import Spec, fixed_size, pixel_type, sample_shape
from feedline.imaging import kernels

_COLORS = {"rgb": kernels.RGB, "bgr": kernels.BGR, "gray": kernels.LUMA, "mean": kernels.MEAN}


class Renderer:
    """Holds nothing that changes, so threads can share it."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.dtype = pixel_type(spec)
        self._size = fixed_size(spec)
        self._style = int(spec.interpolation == "linear"), _COLORS[spec.color], int(spec.layout == "CHW")
        self._scaling = centre_and_spread(spec.normalize, spec.color == "bgr").ravel()

    def size_for(self, image: NDArray[np.uint8]) -> tuple[int, int]:
        return self._size or (image.shape[0], image.shape[1])

    def render(self, image: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        """Fills `out`, the bytes of one sample, from a contiguous RGB image."""
        rows, columns = image.shape[:2]
        x, y, width, height = self.spec.roi or (0, 0, columns, rows)
        if x + width > columns or y + height > rows:
            raise OptionError(
                f"roi={self.spec.roi} reaches outside an image {columns} wide and {rows} high. "
                "roi is (x, y, width, height), in the stored image's pixels."
            )
        geometry = (y * columns + x) * 3, columns * 3, height, width, *self.size_for(image)
        if self.spec.normalize != "max":
            kernels.render(image.ravel(), *geometry, *self._style, self._scaling, out)
            return
        levels = np.empty(len(out) // self.dtype.itemsize, np.uint8)
        kernels.render(image.ravel(), *geometry, *self._style, self._scaling, levels)
        np.divide(levels, np.float32(max(1, int(levels.max()))), out=out.view(self.dtype), dtype=np.float32)

    def rendered(self, image: NDArray[np.uint8]) -> NDArray[Any]:
        out = np.empty(sample_shape(self.spec, self.size_for(image)), self.dtype)
        self.render(image, out.ravel().view(np.uint8))
        return out
