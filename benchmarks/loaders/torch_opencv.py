"""PyTorch's DataLoader over OpenCV."""

from functools import partial

from benchmarks.loaders import torch_workers
from benchmarks.pixels import read_resized

settings = torch_workers.settings
batches = partial(torch_workers.batches, read=read_resized)
