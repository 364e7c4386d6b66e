"""PyTorch's DataLoader with OpenCV's decoder and torch's resize."""

from functools import partial

from benchmarks.loaders import torch_workers
from benchmarks.loaders.torch_filter import resize_antialiased
from benchmarks.reading import Reader

settings = torch_workers.settings
batches = partial(torch_workers.batches, reader=partial(Reader, resize=resize_antialiased))
