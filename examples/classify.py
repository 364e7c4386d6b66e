"""Classifies a folder with a subfolder for each class, or any other source with labels, on several ranks.

torchrun --nproc-per-node=2 examples/classify.py photos/ [EPOCHS]
"""

import sys

import torch
from torch import distributed, nn

import feedline

source, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 10
distributed.init_process_group("gloo")
options = {"batch_size": 16, "size": (32, 32), "normalize": "imagenet", "layout": "CHW", "to": "torch", "rank": "auto"}
augment = [feedline.RandomResizedCrop(scale=(0.5, 1.0)), feedline.HorizontalFlip()]

with (
    feedline.load(source, subset=(0.0, 0.8), augment=augment, **options) as train,
    feedline.load(source, subset=(0.8, 1.0), augment=[feedline.CenterCrop()], **options) as validation,
):
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, int(train.table["label"].max()) + 1)),
    )
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
        # No sample is repeated as padding, so the sum over the ranks is exact.
        with torch.no_grad():
            right = torch.cat([network(batch["image"]).argmax(1) == batch["label"] for batch in validation])
        distributed.all_reduce(counts := torch.tensor([right.sum(), len(right)]))
        if distributed.get_rank() == 0:
            print(f"epoch {epoch}: {counts[0]} of {counts[1]} right")
distributed.barrier()
distributed.destroy_process_group()
