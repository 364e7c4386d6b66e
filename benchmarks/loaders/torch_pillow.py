"""PyTorch's DataLoader over Pillow."""

import random
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from benchmarks.job import Job
from benchmarks.loaders import torch_workers
from benchmarks.windows import random_window


def _read(job: Job, path: str, out: NDArray[np.uint8]) -> None:
    height, width = out.shape[:2]
    with Image.open(path) as opened:
        ImageOps.exif_transpose(opened, in_place=True)
        image = opened if opened.mode == "RGB" else opened.convert("RGB")
        if job.workload.crop:
            # BILINEAR is torchvision's filter. Many crops are enlarged, which BOX does by repeating pixels.
            image = image.resize((width, height), Image.Resampling.BILINEAR, random_window(image.height, image.width))
            out[:] = ImageOps.mirror(image) if random.getrandbits(1) else image
        # BOX is Pillow's cheapest antialiasing filter; `reduce` is the same, faster, for whole factors.
        elif image.width % width == 0 and image.height % height == 0:
            out[:] = image.reduce((image.width // width, image.height // height))
        else:
            out[:] = image.resize((width, height), Image.Resampling.BOX)


settings = torch_workers.settings
batches = partial(torch_workers.batches, reader=lambda job: partial(_read, job))
