"""How busy a GPU stays while it trains a ResNet-50 on random crops of photos. It needs CUDA and torchvision."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import torch
import torchvision
from torch.utils.data import DataLoader, RandomSampler
from torchvision.transforms import v2

import feedline
from benchmarks.harness import COUNT, Figure, alternate, benchmark, endless, shares_of_first
from benchmarks.workloads import WORKLOADS, find_images, images_option, make_dataset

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


def open_stream(photos: Path, **options: Any) -> feedline.Stream:
    augment = [feedline.RandomResizedCrop(), feedline.HorizontalFlip()]
    return feedline.load(photos, batch_size=BATCH, size=SIZE, augment=augment, layout="CHW", to="torch", **options)


def images_of(stream: feedline.Stream) -> Iterator[torch.Tensor]:
    return (batch["image"] for batch in endless(stream))


def count_changed_batches(stream: feedline.Stream) -> int:
    """Batches that differ on the GPU, when each is let go of while its copy may still be queued behind other work."""
    work, epoch = torch.ones(8192, 8192, device="cuda"), stream.epoch
    stream.set_epoch(epoch)
    expected, copies = [batch["image"].clone() for batch in stream], []
    stream.set_epoch(epoch)
    for batch in stream:
        work @ work
        copies.append(batch.pop("image").to("cuda", non_blocking=True))
    return sum(not torch.equal(copy.cpu(), each) for copy, each in zip(copies, expected, strict=True))


@benchmark
@images_option("photo")
@click.option("--rounds", type=COUNT, default=3, help="Measurements of each loader.")
@click.option("--steps", type=COUNT, default=100, help="The fewest training steps in a measurement.")
def gpu(scratch: Path, photo: list[Path] | None, rounds: int, steps: int) -> Iterator[Figure]:
    """Trains a ResNet-50 from each loader, and compares its speed with that on a batch that stays on the GPU."""
    if not torch.cuda.is_available():
        raise click.ClickException("PyTorch finds no CUDA device.")
    photos = make_dataset(scratch / "photos", CROP.camera, 4096, photo)
    crops, cores = Crops(photos), len(os.sched_getaffinity(0))
    # A round must be long enough that what a loader prefetched between its rounds is a small part of it.
    steps = max(steps, 6 * cores)
    sampler = RandomSampler(crops, num_samples=(UNTIMED + steps) * BATCH)
    loader = DataLoader(crops, BATCH, sampler=sampler, num_workers=cores, pin_memory=True, persistent_workers=True)
    print(torch.cuda.get_device_name(), flush=True)
    trainer, resident = Trainer(), torch.randn(BATCH, 3, *SIZE, device="cuda")
    cases = {
        "a batch that stays on the GPU": lambda: trainer.rate(itertools.repeat(resident), steps),
        "PyTorch's DataLoader": lambda: trainer.rate(loader, steps),
    }
    with contextlib.ExitStack() as stack:
        for name, options in STREAMS.items():
            stream = stack.enter_context(open_stream(photos, **options))
            yield Figure(f"changed on the way to the GPU, {name}", count_changed_batches(stream), "batches")
            cases[f"Feedline, {name}"] = lambda stream=stream: trainer.rate(images_of(stream), steps)
        yield from shares_of_first(alternate(cases, rounds))
