"""A stream's batch of NumPy arrays, as the tensors that a `Sink` copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedline.client.batch_source import Batch
from feedline.client.device.pixels import Pixels
from feedline.client.device.structure import mapped
from feedline.core.errors import OptionError, listed
from feedline.core.scaling import Deferred, Scaling, check_channels
from feedline.core.spec import Spec


def prepared(spec: Spec, pictures: Sequence[str], batch: Batch, deferred: Deferred) -> Batch:
    """`pictures` are the keys of the stream's 8-bit images."""
    batch = mapped(batch, _as_tensor)
    if not (deferred.keys or spec.dtype == "bfloat16" or spec.channels_last):
        return batch
    present = [key for key in pictures if key in batch]
    if pictures and not present:
        option = "channels_last" if spec.channels_last else 'dtype="bfloat16"'
        raise OptionError(
            f"{option} applies to {listed(pictures)}, which batch_transform has removed. Have it keep that key; to "
            "rename an image, use fields=."
        )
    for key in present:
        batch[key] = _as_pixels(batch[key], spec, key, deferred.scaling if key in deferred.keys else ())
    return batch


def _as_tensor(value: Any) -> Any:
    return torch.from_numpy(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biufc" else value


def _as_pixels(value: Any, spec: Spec, key: str, scaling: Scaling) -> Any:
    if isinstance(value, list):
        return [_as_pixels(each, spec, key, scaling) for each in value]
    if not isinstance(value, torch.Tensor):
        return value
    is_planar = spec.layout == "CHW" or spec.image_transform is not None
    if scaling and spec.transform is not None:
        is_window = bool({key, key.removeprefix("next_")} & (spec.windows or {}).keys())
        channels = value.shape[-3 if is_planar else -1] // (1 if is_window else spec.stack)
        check_channels(spec.normalize, np.array(scaling, np.float32), channels)
    has_a_type = bool(scaling) or (spec.dtype == "bfloat16" and value.is_floating_point())
    return Pixels(value, scaling, is_planar, spec.dtype if has_a_type else None, spec.channels_last)
