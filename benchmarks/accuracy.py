"""A pretrained ResNet-18's top-1 on Feedline's pixels, and on those of torchvision's usual evaluation transform.

It needs timm and torchvision, and downloads the model. Sorted by name, photo k of the folder must have class
k × 1000 / (the number of photos).
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import feedline
from benchmarks.service import command
from benchmarks.service.findings import Finding

MODEL = "hf-hub:timm/resnet18.a1_in1k"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
POINTS = 2


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    import timm
    import torch
    from PIL import Image
    from torchvision import transforms

    model = timm.create_model(MODEL, pretrained=True).eval()
    table = feedline.index(args.photos)
    labels = torch.arange(len(table)) * 1000 // len(table)
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    usual = transforms.Compose(steps)
    options = {"size": (224, 224), "augment": [feedline.CenterCrop(0.875)], "normalize": "imagenet", "layout": "CHW"}
    with torch.no_grad(), feedline.load(table, batch_size=25, shuffle=False, to="torch", **options) as stream:
        ours = torch.cat([model(batch["image"]).argmax(1) for batch in stream])
        theirs = torch.cat([model(usual(Image.open(path).convert("RGB"))[None]).argmax(1) for path in table["image"]])
    top_1 = [100 * (guesses == labels).double().mean().item() for guesses in (ours, theirs)]
    yield Finding("top-1 with Feedline", top_1[0], "%", note=f"of {len(table):,} photos")
    yield Finding("top-1 with torchvision", top_1[1], "%")
    yield Finding("the same answer", 100 * (ours == theirs).double().mean().item(), "%")
    yield Finding.at_most("difference", abs(top_1[0] - top_1[1]), POINTS, "%", "in points")


if __name__ == "__main__":
    parser = command.parser_for("accuracy", __doc__)
    parser.add_argument("photos", help="a flat folder of ImageNet photos")
    command.run(parser, measure)
