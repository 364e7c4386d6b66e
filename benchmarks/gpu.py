"""How busy a GPU stays while it trains a ResNet-50 on random crops of photos. It needs CUDA and torchvision."""

import argparse
import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.utils.data import DataLoader, RandomSampler
from torchvision.transforms import v2

import feedline
from benchmarks.dataset import find_images
from benchmarks.network import alternated, photo_folder
from benchmarks.service import command
from benchmarks.service.findings import Finding
from benchmarks.workloads import WORKLOADS

CROP = WORKLOADS["crop"]
BATCH, SIZE, UNTIMED = 256, CROP.size, 5
STREAMS: dict[str, dict[str, Any]] = {
    "uint8, no cache": {"normalize": None, "cache": 0},
    "uint8, cached": {"normalize": None},
    "float32, cached": {"normalize": "imagenet"},
    "uint8, cached, as frames": {"normalize": None, "transport": "frames"},
    "float32, cached, as frames": {"normalize": "imagenet", "transport": "frames"},
}


class Trainer:
    def __init__(self) -> None:
        torch.backends.cudnn.benchmark = True
        self._model = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=0.001, momentum=0.9)
        self._labels = torch.randint(1000, (BATCH,), device="cuda")
        self._normalize = v2.Normalize(CROP.mean, CROP.std)

    def _step(self, images: torch.Tensor) -> None:
        images = images.to("cuda", non_blocking=True).contiguous(memory_format=torch.channels_last)
        if images.dtype == torch.uint8:
            images = self._normalize(images / 255)
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(self._model(images), self._labels)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()

    def rate(self, batches: Iterable[torch.Tensor], steps: int) -> float:
        for number, images in enumerate(itertools.islice(batches, UNTIMED + steps)):
            if number == UNTIMED:
                torch.cuda.synchronize()
                start = time.perf_counter()
            self._step(images)
        torch.cuda.synchronize()
        return steps * BATCH / (time.perf_counter() - start)


class Crops(torch.utils.data.Dataset):
    """As uint8, with torchvision's own decoder, which is its fastest way."""

    def __init__(self, folder: Path) -> None:
        self._paths = find_images(folder)
        self._augment = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self._augment(torchvision.io.decode_image(str(self._paths[row]), "RGB"))


def opened(photos: Path, **options: Any) -> feedline.Stream:
    augment = [feedline.RandomResizedCrop(), feedline.HorizontalFlip()]
    return feedline.load(photos, batch_size=BATCH, size=SIZE, augment=augment, layout="CHW", to="torch", **options)


def images_of(stream: feedline.Stream) -> Iterator[torch.Tensor]:
    return (batch["image"] for _ in itertools.count() for batch in stream)


def changed_on_the_way(stream: feedline.Stream) -> int:
    """Batches that differ on the GPU, when each is let go of while its copy may still be queued behind other work."""
    work, epoch = torch.ones(8192, 8192, device="cuda"), stream.epoch
    stream.set_epoch(epoch)
    expected, copies = [batch["image"].clone() for batch in stream], []
    stream.set_epoch(epoch)
    for batch in stream:
        work @ work
        copies.append(batch.pop("image").to("cuda", non_blocking=True))
    return sum(not torch.equal(copy.cpu(), each) for copy, each in zip(copies, expected, strict=True))


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    photos = photo_folder(args.photo, scratch)
    crops, cores = Crops(photos), len(os.sched_getaffinity(0))
    # Long enough that what a loader has made ahead while it rested is a small part.
    steps = max(args.steps, 6 * cores)
    sampler = RandomSampler(crops, num_samples=(UNTIMED + steps) * BATCH)
    loader = DataLoader(crops, BATCH, sampler=sampler, num_workers=cores, pin_memory=True, persistent_workers=True)
    print(torch.cuda.get_device_name(), flush=True)
    trainer, resident = Trainer(), torch.randn(BATCH, 3, *SIZE, device="cuda")
    ways = {
        "a batch that stays on the GPU": lambda: trainer.rate(itertools.repeat(resident), steps),
        "PyTorch's DataLoader": lambda: trainer.rate(loader, steps),
    }
    with contextlib.ExitStack() as stack:
        for name, options in STREAMS.items():
            stream = stack.enter_context(opened(photos, **options))
            yield Finding.at_most(f"batches changed on the way: {name}", changed_on_the_way(stream), 0)
            ways[f"Feedline, {name}"] = lambda stream=stream: trainer.rate(images_of(stream), steps)
        for name, share, note in alternated(ways, args.rounds):
            yield Finding(f"{name}, against a batch that stays on the GPU", share, "%", note=note)


if __name__ == "__main__":
    parser = command.parser_for("gpu", __doc__)
    parser.add_argument("--photo", metavar="FOLDER", help="sample photos (default: made-up ones)")
    parser.add_argument("--rounds", type=command.at_least(1), default=3)
    parser.add_argument("--steps", type=command.at_least(1), default=100, help="timed in each round, at the least")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    command.run(parser, measure)
