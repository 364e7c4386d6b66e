"""PyTorch's DataLoader with OpenCV's decoder and torch's uint8 resize, which torchvision's v2 Resize uses.

Its filter is antialiased bilinear, not area. It is much faster than OpenCV's INTER_AREA except at whole
factors, so leaving it out would understate what PyTorch can do.
"""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.loaders import torch_workers
from benchmarks.pixels import decode


def read_resized(path: str, out: NDArray[np.uint8]) -> None:
    # Channels stay last in memory, which the vectorized kernel needs.
    image = torch.from_numpy(decode(path))[None].permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(image, out.shape[:2], mode="bilinear", antialias=True)
    out[:] = resized[0].permute(1, 2, 0).numpy()


settings = torch_workers.settings
batches = partial(torch_workers.batches, read=read_resized)
