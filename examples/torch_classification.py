"""Classifies a folder with a subfolder for each class. Only the import of `DataLoader` differs from plain PyTorch.

python examples/torch_classification.py photos/
"""

import argparse

import torch
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from feedline.torch import DataLoader


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--no-augment", action="store_true")
    args = parser.parse_args()

    torch.manual_seed(0)
    augment = [v2.RandomResizedCrop(32, scale=(0.5, 1.0)), v2.RandomHorizontalFlip()]
    resize = [v2.Resize(36), v2.CenterCrop(32)] if args.no_augment else augment
    normalize = v2.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
    transform = v2.Compose([*resize, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalize])
    dataset = ImageFolder(args.folder, transform)
    generator = torch.Generator().manual_seed(0)
    loader = DataLoader(dataset, batch_size=16, shuffle=True, num_workers=args.workers, generator=generator)

    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(dataset.classes))),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(args.epochs):
        total = 0.0
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.6f}")


if __name__ == "__main__":
    main()
