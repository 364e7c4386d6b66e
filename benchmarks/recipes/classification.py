"""The transform that timm's training script makes, in torch's DataLoader and in Feedline's."""

from pathlib import Path

import timm.data
from torch.utils import data
from torchvision.datasets import ImageFolder

import feedline.torch
from benchmarks.workloads import BATCH_SIZE

RECIPE = {"interpolation": "bicubic", "auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}


class Loaders:
    def __init__(self, folder: Path, workers: int) -> None:
        transform = timm.data.create_transform(224, is_training=True, **RECIPE)
        self._dataset = ImageFolder(folder, transform, allow_empty=True)
        self._options = {"batch_size": BATCH_SIZE, "num_workers": workers, "persistent_workers": True}

    def peers(self) -> dict[str, data.DataLoader]:
        # One long epoch spares torch the pause between two.
        sampler = data.RandomSampler(self._dataset, num_samples=10**9)
        return {"torch with timm": data.DataLoader(self._dataset, sampler=sampler, **self._options)}

    def ours(self, cache: int | None) -> data.DataLoader:
        return feedline.torch.DataLoader(self._dataset, shuffle=True, cache=cache, **self._options)
