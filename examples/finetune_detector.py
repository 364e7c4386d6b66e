"""Fine-tunes a torchvision detector on a YOLO folder, or on a set in COCO's or Pascal VOC's layout.

python examples/finetune_detector.py cones/ --split train
"""

import argparse

import torch
from torchvision.models import detection

import feedline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source")
parser.add_argument("--split")
parser.add_argument("--size", type=int, default=320)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--from-scratch", action="store_true", help="Download no weights.")
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
table = feedline.index(args.source, split=args.split)
model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
    weights=None if args.from_scratch else "DEFAULT",
    weights_backbone=None,
    min_size=args.size,
    max_size=args.size,
    box_batch_size_per_image=32,  # The default of 512 needs a GPU.
)
features = model.roi_heads.box_predictor.cls_score.in_features
model.roi_heads.box_predictor = detection.faster_rcnn.FastRCNNPredictor(features, 1 + len(table.classes))
optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=2e-4, fused=True)

augment = [
    feedline.RandomAffine(translate=(0.1, 0.1), scale=(0.75, 1.25), fill=114),
    feedline.ColorJitter(0.3, 0.3, 0.3),
    feedline.HorizontalFlip(),
]
# The model takes values from 0 to 1, which is Feedline's default, and normalizes them itself.
options = {"batch_size": 8, "size": args.size, "fit": "pad", "fill": 114, "layout": "CHW", "device": device}
with feedline.load(table, augment=augment, **options) as train:
    for epoch in range(args.epochs):
        total = 0.0
        for batch in train:
            # torchvision keeps the label 0 for the background.
            objects = zip(batch["boxes"], batch["labels"], strict=True)
            targets = [{"boxes": boxes, "labels": labels + 1} for boxes, labels in objects]
            loss = sum(model(batch["image"], targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(train):.3f}")
