"""Every normalization is `(value - centre) / spread` in float32, for pixel values from 0 to 255."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.core.ops import BatchOp, StackOp
from feedline.core.spec import Normalize, Spec

_MEAN_AND_STD = {
    "rl": ((0.0,), (1.0,)),
    "tf": ((0.5,), (0.5,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
Scaling = tuple[float, ...]
"""The centres of three channels, and then their spreads."""


class Deferred(NamedTuple):
    """The keys of a batch whose images are still uint8, and how the client is to normalize them."""

    keys: Sequence[str]
    scaling: Scaling


NOTHING_DEFERRED = Deferred((), ())


def centre_and_spread(mode: Normalize, bgr: bool = False) -> NDArray[np.float32]:
    """Returns the centres and the spreads as two rows of three channels. "max" gets the values of "rl"."""
    mean, std = mode if isinstance(mode, tuple) else _MEAN_AND_STD.get(mode or "rl", _MEAN_AND_STD["rl"])
    rows = np.array([np.broadcast_to(mean, 3), np.broadcast_to(std, 3)]) * 255
    if bgr and mode == "imagenet":
        rows = rows[:, ::-1]
    return np.ascontiguousarray(rows, np.float32)


def scaling_of(mode: Normalize, bgr: bool = False) -> Scaling:
    return tuple(centre_and_spread(mode, bgr).ravel().tolist())


def is_uniform(scaling: NDArray[np.float32]) -> bool:
    """Whether all channels are treated alike."""
    rows = scaling.reshape(2, 3)
    return bool((rows == rows[:, :1]).all())


def check_channels(mode: Normalize, scaling: NDArray[np.float32], channels: int) -> None:
    if channels != 3 and not is_uniform(scaling):
        raise OptionError(
            f"normalize={mode!r} is for three channels, and the transform returned {channels}. "
            "Return the image as (height, width, channels), or pass one mean and std."
        )


def can_defer_normalizing(spec: Spec) -> bool:
    """Whether normalizing the finished uint8 batch gives the same bytes as normalizing each frame."""
    if spec.normalize in (None, "max") or any(isinstance(each, StackOp) for each in spec.augment):
        return False
    if spec.image_transform is not None:
        return False  # The client may know it only by name.
    if not spec.device and (spec.windows or (spec.fields is not None and (spec.transform or not spec.size))):
        return False  # Without torch, the client can normalize only a single array of images of one size.
    return can_be_last(spec, spec.normalize)


def can_be_last(spec: Spec, mode: Normalize) -> bool:
    """Whether this normalization can move behind the stages that follow it, such as padding and a batch transform."""
    if any(isinstance(op, BatchOp) for op in spec.augment):
        return False
    has_zeros = spec.pad == "zeros" and (spec.stack > 1 or bool(spec.windows))
    # A padding frame must be 0 after normalizing, and only some normalizations map a pixel of 0 to 0.
    return spec.batch_transform is None and not (has_zeros and centre_and_spread(mode)[0].any())
