"""A pretrained ResNet-18's top-1 on Feedline's pixels, and on those of torchvision's usual evaluation transform."""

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
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    usual = transforms.Compose(steps)
    options = {"size": (224, 224), "augment": [feedline.CenterCrop(0.875)], "normalize": "imagenet", "layout": "CHW"}
    with torch.no_grad(), feedline.load(table, batch_size=25, shuffle=False, to="torch", **options) as stream:
        ours = torch.cat([model(batch["image"]).argmax(1) for batch in stream])
        theirs = torch.cat([model(usual(Image.open(path).convert("RGB"))[None]).argmax(1) for path in table["image"]])
    top_1 = [100 * (guesses == labels).double().mean().item() for guesses in (ours, theirs)]
    yield Figure("top-1 with Feedline", top_1[0], "%", f"of {len(table):,} photos")
    yield Figure("top-1 with torchvision", top_1[1], "%")
    yield Figure("the same answer", 100 * (ours == theirs).double().mean().item(), "%")
