"""Frames as an eye sees them: sharp around the gaze, and blurred further out."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.errors import OptionError


@functools.lru_cache(16)
def _blur_matrix(side: int, size: int, sigma: float) -> NDArray[np.float64]:
    """The matrix of a Gaussian blur along one axis, with reflected borders. A product works in both NumPy and torch."""
    offsets = np.arange(size) - size // 2
    weights, matrix = np.exp(-(offsets**2) / (2 * sigma**2)), np.zeros((side, side))
    sources = np.pad(np.arange(side), size // 2, "reflect")[np.arange(side)[:, None] + np.arange(size)]
    np.add.at(matrix, (np.arange(side)[:, None], sources), weights / weights.sum())
    return matrix


def foveate(
    frames: Any, x: Any, y: Any, *, radius: float = 20, blur_size: int = 15, sigma: float = 1000, strength: float = 50
) -> Any:
    """Blurs each frame around its own gaze point, at column `x` and row `y`. The result is float32, on the same scale.

    `frames` is (..., height, width, stack) with `x` and `y` of (..., stack), or one (height, width) with two numbers.
    If any is a torch tensor, so is the result, with gradients to the gaze and the frames.
    """
    if checks.checked("blur_size", blur_size, checks.whole(1, 1001)) % 2 == 0:
        raise OptionError(f"blur_size must be odd; got {blur_size}.")
    for name, value in (("radius", radius), ("sigma", sigma), ("strength", strength)):
        checks.checked(name, value, checks.number(0 if name == "radius" else 1e-6, 1e9))
    torch: Any = sys.modules.get("torch")
    tensors = [each for each in (frames, x, y) if torch and isinstance(each, torch.Tensor)]
    library: Any = torch if tensors else np
    dtype = library.float64 if any(each.dtype == library.float64 for each in tensors) else library.float32

    def converted(values: Any) -> Any:
        if not tensors:
            return np.asarray(values, dtype)
        values = values if isinstance(values, torch.Tensor) else torch.from_numpy(np.array(values))
        return values.to(tensors[0].device, dtype)

    frames, x, y = map(converted, (frames, x, y))
    planes = library.moveaxis(frames, -1, -3) if frames.ndim > 2 else frames
    if (
        planes.ndim < 2
        or 0 in planes.shape[-2:]
        or any(each.ndim and each.shape != planes.shape[:-2] for each in (x, y))
    ):
        raise OptionError(
            "foveate takes frames of (..., height, width, stack), and x and y of (..., stack); got "
            f"{tuple(frames.shape)}, {tuple(x.shape)} and {tuple(y.shape)}."
        )
    height, width = planes.shape[-2:]
    down, across = (converted(_blur_matrix(side, blur_size, sigma)) for side in (height, width))
    blurred = down @ planes @ across.T
    rows, columns = converted(np.arange(height)[:, None]), converted(np.arange(width))
    squares = (columns - x[..., None, None]) ** 2 + (rows - y[..., None, None]) ** 2
    # Clipped before the root, whose gradient at the gaze point itself is infinite.
    beyond = squares.clip(max(radius**2, 1e-12), None) ** 0.5
    least, most = (each(beyond, (-2, -1))[..., None, None] for each in (library.amin, library.amax))
    share = (beyond - least) / (most - least).clip(1e-6, None)
    mixed = ((1 - share) * planes + strength * share * blurred) / (1 + (strength - 1) * share)
    mixed = library.moveaxis(mixed, -3, -1) if frames.ndim > 2 else mixed
    return mixed.contiguous() if tensors else np.ascontiguousarray(mixed, dtype)
