"""A stream's preprocessing for single frames and plain arrays, with no daemon."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.client.conversion import converter, sink_for
from feedline.core import buckets, checks
from feedline.core.errors import OptionError
from feedline.core.scaling import centre_and_spread
from feedline.core.spec import Normalize, Spec, of_bucket, spec_of


def preprocess(frame: ArrayLike, spec: Spec | None = None, **options: Any) -> Any:
    """The bytes that a stream gives for one uint8 RGB frame of shape (height, width, 3).

    Pass the stream's `spec`, or options as keywords; keywords override a spec. Random augmentations and
    stacking are left out. A transform is applied, so pass `transform=None` if it augments. So is an image transform,
    with any random stages that it has. With `buckets`, the frame gets the size of the nearest.

    >>> preprocess(np.zeros((120, 160, 3), np.uint8), size=(60, 80), layout="CHW").shape
    (3, 60, 80)
    """
    spec = spec_of(spec, options)
    if spec.buckets:  # `Live` refuses a frame of a wrong shape.
        size = np.array([spec.roi[:1:-1] if spec.roi else (*np.shape(frame), 1, 1)[:2]]).clip(1)
        spec = of_bucket(spec, buckets.nearest(spec.buckets, size).item())
    from feedline.pipeline.live import Live  # Imports Numba, which the functions below do not need.

    if sink := sink_for(spec, ["image"]):
        return sink.moved({"image": Live(spec)(frame)})["image"]
    return converter(spec.to)("image", Live(spec)(frame))


def preprocess_input(x: ArrayLike, mode: Normalize = "rl", *, layout: str = "HWC") -> NDArray[np.float32]:
    """Returns a normalized float32 copy of one image or a batch, whose values are 0 to 255 in RGB order.

    >>> preprocess_input([0, 255], "tf").tolist()
    [-1.0, 1.0]
    """
    mode, pixels = _checked_mode(mode), _numbers(x)
    if mode == "max":
        frame_axes = tuple(range(pixels.ndim))[-3:]
        peak = pixels.max(frame_axes, keepdims=True, initial=0)
        centre, spread = np.float32(0), np.where(peak > 0, peak, np.float32(1))
    else:
        centre, spread = _scaling(mode, pixels.shape, layout)
    return np.asarray((pixels - centre) / spread, np.float32)


def denormalize(x: ArrayLike, mode: Normalize = "rl", *, layout: str = "HWC") -> NDArray[np.uint8]:
    """Converts normalized values back to uint8 pixels, clipped and rounded.

    >>> denormalize([-1.0, 1.0, 7.0], "tf").tolist()
    [0, 255, 255]
    """
    mode, values = _checked_mode(mode), _numbers(x)
    if mode == "max":
        raise OptionError('"max" cannot be undone, since the frame\'s maximum is lost. To view it, use "rl".')
    centre, spread = _scaling(mode, values.shape, layout)
    pixels: NDArray[np.uint8] = np.rint(np.nan_to_num(values * spread + centre).clip(0, 255)).astype(np.uint8)
    return pixels


def _checked_mode(mode: object) -> Normalize:
    if mode is None:
        raise OptionError('mode must be "rl", "tf", "imagenet", "max" or (mean, std); got None.')
    return checks.checked("mode", mode, checks.normalization)


def _numbers(x: ArrayLike) -> NDArray[np.float32]:
    try:
        array = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OptionError(f"x must be an array of numbers on the CPU: {error}") from None
    if array.dtype.kind not in "uif":
        raise OptionError(f"x must be an array of numbers; got {array.dtype}.")
    return array.astype(np.float32, copy=False)


def _scaling(mode: Normalize, shape: tuple[int, ...], layout: str) -> NDArray[np.float32]:
    """Returns a centre and a spread that broadcast against this shape."""
    axis = -3 if checks.checked("layout", layout, checks.one_of("HWC", "CHW")) == "CHW" else -1
    rows = centre_and_spread(mode)
    if (rows == rows[:, :1]).all():
        return rows[:, 0]
    if len(shape) < -axis or shape[axis] != 3:
        raise OptionError(
            f'mode={mode!r} needs three channels, which shape {shape} does not have with layout="{layout}". '
            'Pass layout="CHW" if the channels come first.'
        )
    return rows[:, :, None, None] if axis == -3 else rows
