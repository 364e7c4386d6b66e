"""A pretrained ResNet-18's top-1 on Feedline's pixels, and on those of torchvision's and timm's own transforms."""

from collections.abc import Iterator
from pathlib import Path

import click
import timm
import torch
from PIL import Image
from torchvision import transforms

import feedline
from benchmarks.harness import Figure, benchmark

MODEL = "hf-hub:timm/resnet18.a1_in1k"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@benchmark
@click.argument("photos", type=click.Path(exists=True, file_okay=False))
def accuracy(scratch: Path, photos: str) -> Iterator[Figure]:
    """Downloads a ResNet-18 and runs it on PHOTOS, a flat folder of ImageNet photos.

    Sorted by name, photo k must have class k × 1000 / (the number of photos).
    """
    model = timm.create_model(MODEL, pretrained=True).eval()
    table = feedline.index(photos)
    labels = torch.arange(len(table)) * 1000 // len(table)
    config = timm.data.resolve_data_config(model=model)
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    recipes = {
        "torchvision's recipe": (transforms.Compose(steps), 0.875, "bilinear"),
        "timm's recipe": (timm.data.create_transform(**config), config["crop_pct"], config["interpolation"]),
    }
    options = {"batch_size": 25, "shuffle": False, "size": 224, "normalize": "imagenet", "layout": "CHW", "to": "torch"}
    torch.set_grad_enabled(False)
    for name, (recipe, fraction, own) in recipes.items():
        inputs = torch.stack([recipe(Image.open(path).convert("RGB")) for path in table["image"]])
        theirs = torch.cat([model(part).argmax(1) for part in inputs.split(25)])
        yield Figure(f"top-1 with {name}", _percent(theirs == labels), "%", f"of {len(table):,} photos")
        for interpolation in (own, "area"):
            crop = feedline.CenterCrop(fraction)
            with feedline.load(table, augment=[crop], interpolation=interpolation, **options) as stream:
                ours = torch.cat([model(batch["image"]).argmax(1) for batch in stream])
            note = f"top-1 {_percent(ours == labels):.1f}%"
            yield Figure(f"the same answer as {name}, with {interpolation}", _percent(ours == theirs), "%", note)


def _percent(flags: torch.Tensor) -> float:
    return 100 * flags.double().mean().item()
