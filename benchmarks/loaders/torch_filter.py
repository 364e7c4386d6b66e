"""torch's uint8 resize, which torchvision's v2 Resize uses.

Its filter is antialiased bilinear, not area. It is much faster than OpenCV's INTER_AREA except at whole
factors, so leaving it out would understate what the peers can do.
"""

import numpy as np
import torch

from benchmarks.reading import Pixels, resize_linear

# As for OpenCV: the loaders fill the cores by themselves.
torch.set_num_threads(1)


def resize_antialiased(image: Pixels, out: Pixels) -> None:
    if image.shape[0] <= out.shape[0] and image.shape[1] <= out.shape[1]:
        # Enlarging needs no antialiasing, and OpenCV's version of the same filter is faster.
        resize_linear(image, out)
        return
    # The vectorized kernel needs rows without gaps, and channels last in memory.
    tensor = torch.from_numpy(np.ascontiguousarray(image))[None].permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(tensor, out.shape[:2], mode="bilinear", antialias=True)
    out[:] = resized[0].permute(1, 2, 0).numpy()
