"""Fine-tunes a timm model with today's usual recipe, on a folder with a subfolder for each class.

python examples/finetune_timm.py photos/
"""

import argparse

import timm
import torch

import feedline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source")
parser.add_argument("--model", default="resnet18.a1_in1k")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--from-scratch", action="store_true", help="Download no weights.")
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
table = feedline.index(args.source)
model = timm.create_model(args.model, pretrained=not args.from_scratch, num_classes=len(table.classes)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.05)

config = timm.data.resolve_data_config(model=model)
options = {"batch_size": 32, "size": args.size, "interpolation": "bicubic", "layout": "CHW", "device": device}
options["normalize"] = config["mean"], config["std"]
recipe = [
    feedline.RandomResizedCrop(),
    feedline.HorizontalFlip(),
    feedline.RandAugment(interpolation="bicubic"),
    feedline.RandomErasing(p=0.25, value="random"),
    feedline.MixUp(alpha=0.8),  # Each batch gets one of these two, and a weight for each class as its labels.
    feedline.CutMix(),
]
with (
    feedline.load(table, subset=(0.0, 0.8), augment=recipe, drop_last=True, **options) as train,
    feedline.load(table, subset=(0.8, 1.0), augment=feedline.CenterCrop(config["crop_pct"]), **options) as validation,
):
    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        model.eval()
        with torch.no_grad():
            right = torch.cat([model(batch["image"]).argmax(1) == batch["label"] for batch in validation])
        print(f"epoch {epoch}: loss {total / len(train):.3f}, {right.sum()} of {len(right)} right")
