"""Finds objects of one class. Only the import of `DataLoader` differs from plain PyTorch.

Beside each NAME.jpg in the folder, NAME.json has a list of boxes, each as [left, top, right, bottom] in pixels.
"""

import argparse
import json
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torchvision import tv_tensors
from torchvision.models.detection import FCOS, anchor_utils
from torchvision.transforms import v2

from feedline.torch import DataLoader


class Boxes(torch.utils.data.Dataset):
    def __init__(self, folder, transform):
        self.paths, self.transform = sorted(folder.glob("*.jpg")), transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = v2.functional.to_image(Image.open(self.paths[index]).convert("RGB"))
        corners = torch.tensor(json.loads(self.paths[index].with_suffix(".json").read_text())).reshape(-1, 4)
        boxes = tv_tensors.BoundingBoxes(corners.float(), format="XYXY", canvas_size=image.shape[1:])
        return self.transform(image, {"boxes": boxes, "labels": torch.zeros(len(boxes), dtype=torch.int64)})


def collate(samples):
    return [image for image, _ in samples], [target for _, target in samples]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--no-augment", action="store_true")
    args = parser.parse_args()

    augment = [] if args.no_augment else [v2.RandomHorizontalFlip(), v2.ColorJitter(0.2, 0.2)]
    dataset = Boxes(args.folder, v2.Compose([*augment, v2.ToDtype(torch.float32, scale=True)]))
    loader = DataLoader(
        dataset, 4, shuffle=True, num_workers=args.workers, collate_fn=collate, generator=torch.Generator()
    )
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 32, 4, stride=4), nn.ReLU(), nn.Conv2d(32, 64, 2, stride=2), nn.ReLU())
    backbone.out_channels = 64
    model = FCOS(backbone, 1, 64, 96, anchor_generator=anchor_utils.AnchorGenerator([[8]], [[1.0]]))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for epoch in range(args.epochs):
        for images, targets in loader:
            loss = sum(model(images, targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.6f}")
