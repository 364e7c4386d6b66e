"""The last stages of a batch's images, which run on the device: normalization, type and memory format."""

import dataclasses
import functools
from typing import Any

import torch

from feedline.core.scaling import Scaling


@dataclasses.dataclass(frozen=True)
class Pixels:
    """Stands in for a tensor of images in a batch, until that has arrived on the device."""

    values: Any
    scaling: Scaling = ()
    """Empty unless the values are uint8 that are still to be normalized."""
    is_planar: bool = True
    dtype: str | None = None
    channels_last: bool = False

    def to(self, device: Any) -> Any:
        """Returns the finished tensor. It uses the same two float32 operations as the workers' kernel, so the values
        are identical.
        """
        values = self.values.to(device)
        if self.channels_last and values.ndim >= 3:
            values = values.movedim(-3, -1).contiguous().movedim(-1, -3)
        if self.scaling:
            channels = values.shape[-3 if self.is_planar else -1]
            centre, spread = _operands(self.scaling, channels, self.is_planar, values.device)
            values = torch.sub(values, centre).div_(spread)
        return values.to(getattr(torch, self.dtype)) if self.dtype else values


@functools.lru_cache(64)
def _operands(scaling: Scaling, channels: int, is_planar: bool, device: Any) -> tuple[Any, Any]:
    """They must be tensors on the device. CUDA divides by a scalar by multiplying with its reciprocal, which changes
    about half of the values.
    """
    rows = [[scaling[start + channel % 3] for channel in range(channels)] for start in (0, 3)]
    both = torch.tensor(rows, dtype=torch.float32, device="cpu").to(device)
    centre, spread = both[:, :, None, None] if is_planar else both
    return centre, spread
