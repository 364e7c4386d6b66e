"""PyTorch's DataLoader over OpenCV."""

from functools import partial

from benchmarks.loaders import torch_workers
from benchmarks.reading import Reader

settings = torch_workers.settings
batches = partial(torch_workers.batches, reader=Reader)
