"""PyTorch's DataLoader over Pillow."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from benchmarks.loaders import torch_workers


def read_resized(path: str, out: NDArray[np.uint8]) -> None:
    height, width = out.shape[:2]
    with Image.open(path) as opened:
        ImageOps.exif_transpose(opened, in_place=True)
        image = opened if opened.mode == "RGB" else opened.convert("RGB")
        # BOX is Pillow's cheapest antialiasing filter; `reduce` is the same, faster, for whole factors.
        if image.width % width == 0 and image.height % height == 0:
            out[:] = image.reduce((image.width // width, image.height // height))
        else:
            out[:] = image.resize((width, height), Image.Resampling.BOX)


settings = torch_workers.settings
batches = partial(torch_workers.batches, read=read_resized)
