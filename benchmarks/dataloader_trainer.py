"""One measurement for `benchmarks.dataloader`, in a process of its own. It prints JSON."""

import json
import sys
import time
import warnings
from typing import Any

import numpy as np
import PIL.Image
import psutil
import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

BATCH_SIZE = 64


def augmentation() -> v2.Compose:
    to_float = v2.ToDtype(torch.float32, scale=True)
    normalize = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage(), to_float, normalize])


def main(case: str, kind: str, folder: str, workers: str, size: str) -> dict[str, float]:
    # These are local, so that they reach the workers by value, as the classes of a training script do.
    class Photos(torch.utils.data.Dataset):
        def __init__(self) -> None:
            self.samples, self.transform = ImageFolder(folder).samples, augmentation()

        def __len__(self) -> int:
            return len(self.samples)

        def __getitem__(self, index: int) -> tuple[Any, int]:
            path, label = self.samples[index]
            return self.transform(PIL.Image.open(path).convert("RGB")), label

    class Tiny(torch.utils.data.Dataset):
        def __init__(self) -> None:
            self.images = np.random.default_rng(0).integers(0, 256, (int(size), 3, 32, 32), np.uint8)

        def __len__(self) -> int:
            return len(self.images)

        def __getitem__(self, index: int) -> tuple[Any, int]:
            image = torch.from_numpy(self.images[index])
            return image if case == "tiny-bytes" else image.float().div(255), index % 10

    class Records(torch.utils.data.Dataset):
        def __init__(self) -> None:
            self.records = [
                {"path": f"train/{i:09d}.jpg", "label": i % 1000, "box": [i, i, 1.5 * i]} for i in range(int(size))
            ]

        def __len__(self) -> int:
            return len(self.records)

        def __getitem__(self, index: int) -> tuple[str, int, Any]:
            record = self.records[index]
            return record["path"], record["label"], torch.tensor(record["box"])

    others = {"opaque": Photos, "tiny": Tiny, "tiny-bytes": Tiny, "memory": Records}
    dataset = others[case]() if case in others else ImageFolder(folder, augmentation())
    options = {"cache": 0} if kind == "feedline" and case != "cached" else {}
    if kind == "feedline":
        from feedline.torch import DataLoader
    else:
        from torch.utils.data import DataLoader
    started = time.perf_counter()
    loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=int(workers), persistent_workers=True, **options)
    batches = iter(loader)
    next(batches)
    first_batch = time.perf_counter() - started
    for _ in batches:
        pass
    if case == "memory":
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {"bytes": sum(each.memory_full_info().pss for each in family), "first_batch": first_batch}
    started, samples = time.perf_counter(), 0
    while time.perf_counter() - started < 2:
        samples += sum(len(labels) for _, labels in loader)
    return {"rate": samples / (time.perf_counter() - started), "first_batch": first_batch}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    print(json.dumps(main(*sys.argv[1:])))
