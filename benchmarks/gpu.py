"""How busy a GPU stays while it trains a ResNet-50 on random crops of photos. It needs CUDA and torchvision."""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import click
import torch
import torchvision
from torch.utils.data import DataLoader, RandomSampler
from torchvision.transforms import v2

import feedline
import feedline.torch
from benchmarks.harness import COUNT, Figure, alternate, benchmark, endless, shares_of_first
from benchmarks.workloads import WORKLOADS, find_images, images_option, make_dataset

CROP = WORKLOADS["crop"]
SIZE, UNTIMED = CROP.size, 5
RESIDENT, TORCHS = "a batch that stays on the GPU", "PyTorch's DataLoader"
COPIED_BY_THE_LOOP: dict[str, dict[str, Any]] = {
    "uint8, no cache": {"normalize": None, "cache": 0},
    "uint8, cached": {"normalize": None},
    "float32, cached": {},
    "uint8, cached, as frames": {"normalize": None, "transport": "frames"},
    "float32, cached, as frames": {"transport": "frames"},
}
ON_THE_DEVICE: dict[str, dict[str, Any]] = {
    "device, float32, no cache": {"cache": 0},
    "device, float32, cached": {},
    "device, float32, cached, as frames": {"transport": "frames"},
    "device, bfloat16, channels-last, cached": {"dtype": "bfloat16", "channels_last": True},
}
Images = Callable[[], Iterable[torch.Tensor]]


class Trainer:
    def __init__(self, device: str, batch_size: int) -> None:
        torch.backends.cudnn.benchmark = True
        self.device, self.batch_size = device, batch_size
        self._model = torchvision.models.resnet50().to(device, memory_format=torch.channels_last)
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=0.001, momentum=0.9)
        self._labels = torch.randint(1000, (batch_size,), device=device)
        self._normalize = v2.Normalize(CROP.mean, CROP.std)

    def _prepared(self, images: torch.Tensor) -> torch.Tensor:
        images = images.to(self.device, non_blocking=True).contiguous(memory_format=torch.channels_last)
        return self._normalize(images / 255) if images.dtype == torch.uint8 else images

    def step(self, images: torch.Tensor) -> None:
        with torch.autocast(self.device, torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(self._model(self._prepared(images)), self._labels)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()

    def rate(self, batches: Images, steps: int, trains: bool = True) -> float:
        synchronize = getattr(torch, self.device).synchronize
        for number, images in enumerate(itertools.islice(batches(), UNTIMED + steps)):
            if number == UNTIMED:
                synchronize()
                start = time.perf_counter()
            (self.step if trains else self._prepared)(images)
        synchronize()
        return steps * self.batch_size / (time.perf_counter() - start)


class Crops(torch.utils.data.Dataset):
    """As uint8, with torchvision's own decoder, which is its fastest way."""

    def __init__(self, folder: Path) -> None:
        self._paths = find_images(folder)
        self._augment = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self._augment(torchvision.io.decode_image(str(self._paths[row]), "RGB"))


class Loaders(contextlib.ExitStack):
    """Opens loaders that fill the cores that this process may use, and closes them all."""

    def __init__(self, photos: Path, trainer: Trainer, steps: int) -> None:
        super().__init__()
        self._photos, self._trainer, self._cores = photos, trainer, len(os.sched_getaffinity(0))
        # A round must be long enough that what a loader prefetched between its rounds is a small part of it.
        self.steps = max(steps, 6 * self._cores * (trainer.device == "cuda"))
        resident = torch.randn(trainer.batch_size, 3, *SIZE, device=trainer.device)
        self.cases: dict[str, Images] = {RESIDENT: lambda: itertools.repeat(resident)}
        loader = DataLoader(crops := Crops(photos), **self._options_for(crops), pin_memory=trainer.device == "cuda")
        self.cases[TORCHS] = lambda: loader
        self.callback(setattr, loader, "_iterator", None)  # This ends its workers, for which torch has no method.

    def _options_for(self, dataset: Any) -> dict[str, Any]:
        size = self._trainer.batch_size
        sampler = RandomSampler(dataset, num_samples=(UNTIMED + self.steps) * size)
        return {"batch_size": size, "sampler": sampler, "num_workers": self._cores, "persistent_workers": True}

    def add_stream(self, name: str, **options: Any) -> int:
        """Fills the stream's cache, and returns how many of that epoch's batches were wrong on the device."""
        augment = [feedline.RandomResizedCrop(), feedline.HorizontalFlip()]
        shared = {"batch_size": self._trainer.batch_size, "size": SIZE, "augment": augment, "layout": "CHW"}
        shared |= {"to": "torch", "drop_last": True, "normalize": options.pop("normalize", "imagenet")}
        stream = self.enter_context(feedline.load(self._photos, **shared, **options))
        self.cases[f"Feedline, {name}"] = lambda: (batch["image"] for batch in endless(stream))
        copies = []
        for batch in stream:  # Each batch is dropped while its copy may still be queued behind a step.
            self._trainer.step(next(iter(self.cases[RESIDENT]())))
            copies.append(batch.pop("image").to(self._trainer.device, non_blocking=True, copy=True))
        with feedline.load(self._photos, **shared, cache=0) as plain:
            pairs = zip(copies, plain, strict=True)
            return sum(not torch.equal(copy.cpu(), batch["image"].to(copy.dtype)) for copy, batch in pairs)

    def add_dataloader(self, name: str, **options: Any) -> None:
        stages = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip(), v2.ToImage()]
        stages += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(CROP.mean, CROP.std)]
        folder = torchvision.datasets.ImageFolder(self._photos.parent, v2.Compose(stages))
        loader = self.enter_context(feedline.torch.DataLoader(folder, **self._options_for(folder), **options))
        self.cases[f"Feedline's DataLoader, {name}"] = lambda: (images for images, _ in loader)
        for _ in loader:  # This fills the cache.
            pass

    def rates(self, rounds: int, trains: bool = True) -> dict[str, list[float]]:
        cases = {name: each for name, each in self.cases.items() if trains or name != RESIDENT}
        rate = functools.partial(self._trainer.rate, steps=self.steps, trains=trains)
        return alternate({name: functools.partial(rate, each) for name, each in cases.items()}, rounds)


@contextlib.contextmanager
def confined_to(cores: Sequence[int]) -> Iterator[None]:
    """Confines all of this process's threads, and so the processes that they start."""

    def confine(allowed: Iterable[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), allowed)

    before = os.sched_getaffinity(0)
    confine(cores)
    try:
        yield
    finally:
        confine(before)


def every_route(loaders: Loaders, device: str, rounds: int) -> Iterator[Figure]:
    on_the_device = {name: options | {"device": device} for name, options in ON_THE_DEVICE.items()}
    for name, options in (on_the_device | COPIED_BY_THE_LOOP).items():
        yield Figure(f"changed on the way to the GPU, {name}", loaders.add_stream(name, **options), "batches")
    loaders.add_dataloader("device, float32, cached", device=device)
    loaders.add_dataloader("pin_memory, float32, cached", pin_memory=device == "cuda")
    yield from shares_of_first(loaders.rates(rounds))


def scaling(loaders: Loaders, device: str, rounds: int) -> Iterator[Figure]:
    for name in ("device, float32, no cache", "device, float32, cached"):
        loaders.add_stream(name, device=device, **ON_THE_DEVICE[name])
    yield from shares_of_first(loaders.rates(rounds))
    for name, rates in loaders.rates(rounds, trains=False).items():
        yield Figure(f"{name}, with no training", median(rates), "images/s", f"{min(rates):,.0f}–{max(rates):,.0f}")


@benchmark
@images_option("photo")
@click.option("--rounds", type=COUNT, default=3, help="Measurements of each loader.")
@click.option("--steps", type=COUNT, default=100, help="The fewest training steps in a measurement.")
@click.option("--cores", type=COUNT, multiple=True, default=(2, 4, 8, 16), help="A number of cores to scale to.")
@click.option("--batch-size", type=COUNT, default=256, help="Images in a batch. The dataset has 16 batches.")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", help="cpu only tries the benchmark out.")
def gpu(
    scratch: Path, photo: list[Path] | None, rounds: int, steps: int, cores: Sequence[int], batch_size: int, device: str
) -> Iterator[Figure]:
    """Trains a ResNet-50 from each loader, and compares its speed with that on a batch that stays on the GPU."""
    if device == "cuda" and not torch.cuda.is_available():
        raise click.ClickException("PyTorch finds no CUDA device.")
    print(torch.cuda.get_device_name() if device == "cuda" else "No GPU is used.", flush=True)
    (scratch / "classes").mkdir()  # An `ImageFolder` needs a folder of classes.
    photos = make_dataset(scratch / "photos", CROP.camera, 16 * batch_size, photo).rename(scratch / "classes/photos")
    trainer, usable = Trainer(device, batch_size), sorted(os.sched_getaffinity(0))
    with Loaders(photos, trainer, steps) as loaders:
        yield from every_route(loaders, device, rounds)
    for count in (each for each in cores if each <= len(usable)):
        with confined_to(usable[:count]), Loaders(photos, trainer, steps) as loaders:
            for figure in scaling(loaders, device, rounds):
                yield figure._replace(name=f"{count} cores, {figure.name}")
