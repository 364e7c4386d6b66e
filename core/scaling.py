"""Every normalization is `(level - centre) / spread` in float32, for levels from 0 to 255."""

import numpy as np
from numpy.typing import NDArray

from feedline.core.spec import Normalize

_MEAN_AND_STD = {
    "rl": ((0.0,), (1.0,)),
    "tf": ((0.5,), (0.5,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


def centre_and_spread(mode: Normalize, bgr: bool = False) -> NDArray[np.float32]:
    """Two rows, with a column for each of three output channels. "max" starts from "rl"."""
    mean, std = mode if isinstance(mode, tuple) else _MEAN_AND_STD.get(mode or "rl", _MEAN_AND_STD["rl"])
    rows = np.array([np.broadcast_to(mean, 3), np.broadcast_to(std, 3)]) * 255
    if bgr and mode == "imagenet":
        rows = rows[:, ::-1]
    return np.ascontiguousarray(rows, np.float32)
