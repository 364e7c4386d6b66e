"""A detector's augmentations on a YOLO folder: letterbox, affine, colour and flip, with boxes that follow."""

import os
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Importing it would ask PyPI for its latest version.

import albumentations
import cv2
import numpy as np
import PIL.Image
import torch
from torch.utils import data
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

import feedline

SIDE, BATCH_SIZE = 640, 16
CLASSES, MOST_OBJECTS = 80, 14  # COCO has about 7 objects in an image.
DEGREES, SHIFT, SCALE, FILL = 10, 0.1, (0.5, 1.5), 114
JITTER = {"brightness": (0.6, 1.4), "contrast": (0.6, 1.4), "saturation": (0.3, 1.7), "hue": (-0.015, 0.015)}


class Loaders:
    def __init__(self, folder: Path, workers: int, float32: bool) -> None:
        self._folder, self._workers, self._float32 = folder, workers, float32
        self._samples = _annotated(folder)

    def peers(self) -> dict[str, data.DataLoader]:
        datasets = {"torchvision v2": WithTorchvision, "Albumentations": WithAlbumentations}
        return {name: self._peer(kind(self._samples, self._float32)) for name, kind in datasets.items()}

    def _peer(self, dataset: data.Dataset) -> data.DataLoader:
        return data.DataLoader(
            dataset,
            BATCH_SIZE,
            sampler=data.RandomSampler(dataset, num_samples=10**9),  # One long epoch spares the pause between two.
            num_workers=self._workers,
            collate_fn=_collate,
            worker_init_fn=lambda _: cv2.setNumThreads(0),
        )

    def ours(self, cache: int | None) -> feedline.Stream:
        augment = [
            feedline.RandomAffine(DEGREES, (SHIFT, SHIFT), SCALE, fill=FILL),
            feedline.ColorJitter(**JITTER),
            feedline.HorizontalFlip(),
        ]
        options = {
            "size": SIDE,
            "fit": "pad",
            "fill": FILL,
            "normalize": "rl" if self._float32 else None,
            "layout": "CHW",
        }
        return feedline.load(
            self._folder,
            batch_size=BATCH_SIZE,
            augment=augment,
            to="torch",
            workers=self._workers,
            cache=cache,
            **options,
        )


class Samples(data.Dataset):
    """Each sample is a path, its boxes as xyxy in pixels, and their labels. They are in memory from the start."""

    def __init__(self, samples: list[tuple[str, np.ndarray, np.ndarray]], float32: bool) -> None:
        self.samples, self.transform = samples, self.make_transform(float32)

    def __len__(self) -> int:
        return len(self.samples)


class WithAlbumentations(Samples):
    def make_transform(self, float32: bool) -> albumentations.Compose:
        steps = [
            albumentations.LongestMaxSize(SIDE),
            albumentations.PadIfNeeded(SIDE, SIDE, fill=FILL),
            albumentations.Affine(SCALE, (-SHIFT, SHIFT), rotate=(-DEGREES, DEGREES), keep_ratio=True, fill=FILL, p=1),
            albumentations.ColorJitter(**JITTER, p=1),
            albumentations.HorizontalFlip(),
            *([albumentations.ToFloat()] if float32 else []),
        ]
        return albumentations.Compose(steps, albumentations.BboxParams("pascal_voc", ["labels"], clip=True))

    def __getitem__(self, index: int) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
        path, boxes, labels = self.samples[index]
        made = self.transform(image=cv2.imread(path, cv2.IMREAD_COLOR_RGB), bboxes=boxes, labels=labels)
        return torch.from_numpy(made["image"]), made["bboxes"], np.asarray(made["labels"])


class WithTorchvision(Samples):
    def make_transform(self, float32: bool) -> v2.Compose:
        steps = [
            v2.Resize(None, max_size=SIDE),
            v2.CenterCrop(SIDE),  # It pads what is smaller.
            v2.RandomAffine(DEGREES, (SHIFT, SHIFT), SCALE, interpolation=InterpolationMode.BILINEAR, fill=FILL),
            v2.ColorJitter(**JITTER),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            v2.ToImage(),
            *([v2.ToDtype(torch.float32, scale=True)] if float32 else []),
        ]
        return v2.Compose(steps)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
        path, boxes, labels = self.samples[index]
        image = PIL.Image.open(path).convert("RGB")
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.size[::-1])
        image, target = self.transform(image, {"boxes": boxes, "labels": torch.from_numpy(labels)})
        return image.permute(1, 2, 0), target["boxes"].numpy(), target["labels"].numpy()


def _collate(samples: list[tuple]) -> tuple[torch.Tensor, tuple, tuple]:
    """Stacks the images directly into shared memory, with their channels last as they are, which is the fastest.

    Boxes stay arrays, since each tensor would cost a file descriptor.
    """
    images, boxes, labels = zip(*samples, strict=True)
    return data.default_collate(images).permute(0, 3, 1, 2), boxes, labels


def _annotated(folder: Path) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Writes made-up boxes for the images into `labels/`, and returns the samples."""
    (folder / "labels").mkdir()
    rng, samples = np.random.default_rng(0), []
    for path in sorted((folder / "images").iterdir()):
        count = rng.integers(1, MOST_OBJECTS)
        labels, sides = rng.integers(CLASSES, size=count), rng.uniform(0.05, 0.5, (count, 2))
        centres = rng.uniform(sides / 2, 1 - sides / 2)
        np.savetxt(folder / f"labels/{path.stem}.txt", np.c_[labels, centres, sides], "%d %.6f %.6f %.6f %.6f")
        with PIL.Image.open(path) as image:
            boxes = np.c_[centres - sides / 2, centres + sides / 2] * np.tile(image.size, 2)
        samples.append((str(path), boxes.astype(np.float32), labels))
    return samples
