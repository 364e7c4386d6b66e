"""PyTorch's DataLoader with persistent workers, over OpenCV, Pillow or torch's own resize."""

import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset

from benchmarks.compare.cases import TRAINERS, Batch, Job, Setup, Timing
from benchmarks.compare.pixels import Normalizer, Pixels, Reader, random_window, resize_linear

Read = Callable[[str, NDArray[np.uint8]], None]

# As for OpenCV: the loaders fill the cores by themselves.
torch.set_num_threads(1)


class WholeBatches(Dataset):
    def __init__(self, job: Job, read: Read) -> None:
        self._job = job
        self._read = read

    def __getitem__(self, rows: list[int]) -> tuple[torch.Tensor, list[int]]:
        # Straight into shared memory, as the default collation does, so that sending copies nothing.
        storage = torch.UntypedStorage._new_shared(int(np.prod(self._job.batch_shape)))
        pixels = torch.empty(0, dtype=torch.uint8).set_(storage).view(self._job.batch_shape)
        for row, out in zip(rows, pixels.numpy(), strict=True):
            self._read(self._job.paths[row], out)
        return pixels, rows


def settings(job: Job) -> dict[str, int]:
    # Workers take turns, so with one to a core each idles while the consumer waits for another.
    loaders = TRAINERS if job.case.timing is Timing.TRAINERS else 1
    return {"workers": job.cores // loaders + 1}


@contextmanager
def batches(job: Job, workers: int, reader: Callable[[Job], Read]) -> Iterator[Iterator[Batch]]:
    loader = DataLoader(
        WholeBatches(job, reader(job)),
        batch_size=None,
        sampler=job.shuffled_batches(),
        num_workers=workers,
        persistent_workers=True,
    )
    # Every batch crosses in fresh shared memory, paid for by the page. So it crosses as uint8, a quarter
    # of the pages, and becomes float32 on arrival.
    normalize = Normalizer(job)

    # A function, so that the workers don't begin before the first batch is asked for.
    def arrivals() -> Iterator[Batch]:
        for raw, rows in loader:
            yield Batch(normalize(raw.numpy()), rows)

    with closing(normalize.recycle(arrivals())) as recycled:
        yield recycled


def resize_antialiased(image: Pixels, out: Pixels) -> None:
    """torch's uint8 resize, which torchvision's v2 Resize uses.

    Its filter is antialiased bilinear, not area. It is much faster than OpenCV's INTER_AREA except at whole
    factors, so leaving it out would understate what the peers can do.
    """
    if image.shape[0] <= out.shape[0] and image.shape[1] <= out.shape[1]:
        # Enlarging needs no antialiasing, and OpenCV's version of the same filter is faster.
        resize_linear(image, out)
        return
    # The vectorized kernel needs rows without gaps, and channels last in memory.
    tensor = torch.from_numpy(np.ascontiguousarray(image))[None].permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(tensor, out.shape[:2], mode="bilinear", antialias=True)
    out[:] = resized[0].permute(1, 2, 0).numpy()


def _read_with_pillow(job: Job, path: str, out: NDArray[np.uint8]) -> None:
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


OPENCV = Setup(settings, partial(batches, reader=Reader))
TORCH_RESIZE = Setup(settings, partial(batches, reader=partial(Reader, resize=resize_antialiased)))
PILLOW = Setup(settings, partial(batches, reader=lambda job: partial(_read_with_pillow, job)))
