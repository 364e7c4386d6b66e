"""The workloads: the files that loaders read, and the batches that they must make of them."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
import simplejpeg

Triple = tuple[float, float, float]

BATCH_SIZE = 64
# RandomResizedCrop as torchvision has it: the window's share of the image's area, and its width over its height.
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp"}
# The texture of a made-up image is tuned on this many rows, which saves time on large images.
TRIAL_ROWS = 512


@dataclass(frozen=True)
class Camera:
    """The JPEGs to make when no folder is given. `--NAME FOLDER` gives one."""

    name: str
    shapes: tuple[tuple[int, int], ...]
    # Entropy decoding is most of a decoder's time, and it goes by bytes rather than pixels.
    bytes_per_pixel: float
    quality: int
    subsampling: str
    samples: int = 96


@dataclass(frozen=True)
class Workload:
    """Decode to RGB, resize to `size` (height, width), and give `(x / 255 - mean) / std` as float32."""

    size: tuple[int, int]
    mean: Triple
    std: Triple
    # Feedline's name for the mean and std, and the layout it must deliver. Peers choose their own layout.
    normalize: str
    layout: str
    camera: Camera
    # Resize a random window instead of the whole image, and mirror half of the results.
    crop: bool = False
    # A loader may first shrink the image until its longer side is this.
    max_side: int | None = None
    batch_size: int = BATCH_SIZE

    def stream_options(self) -> dict[str, Any]:
        """The keywords that ask Feedline for this workload."""
        # Imported here, so that the processes that measure peers do not load Feedline.
        import feedline

        options = {key: getattr(self, key) for key in ("batch_size", "size", "normalize", "layout")}
        if self.crop:
            options["augment"] = [feedline.RandomResizedCrop(), feedline.HorizontalFlip()]
        if self.max_side:
            options["max_side"] = self.max_side
        return options


_PHOTO = Workload(
    size=(224, 224),
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    normalize="imagenet",
    layout="CHW",
    camera=Camera(
        "photo",
        ((375, 500), (333, 500), (500, 375), (480, 640), (375, 500), (400, 400)),
        bytes_per_pixel=0.56,
        quality=92,
        subsampling="444",
    ),
)

WORKLOADS = {
    "drive": Workload(
        size=(80, 160),
        mean=(0.0, 0.0, 0.0),
        std=(1.0, 1.0, 1.0),
        normalize="rl",
        layout="HWC",
        camera=Camera("drive", ((160, 320),), bytes_per_pixel=0.27, quality=75, subsampling="420"),
    ),
    "photo": _PHOTO,
    "crop": replace(_PHOTO, crop=True),
    "crop-500": replace(_PHOTO, crop=True, max_side=500),
    "large": replace(
        _PHOTO,
        camera=Camera("large", ((3024, 4032),), bytes_per_pixel=0.25, quality=92, subsampling="420", samples=4),
        max_side=500,
        # A batch of 64 takes a core four seconds, and a rate needs many batches.
        batch_size=8,
    ),
}


def images_option(camera: str) -> Any:
    """The option `--CAMERA FOLDER`. Its value is the list of images in the folder, or None."""
    return click.option(
        f"--{camera}", type=find_images, metavar="FOLDER", help="Real images, in place of made-up ones."
    )


def find_images(folder: str | Path) -> list[Path]:
    """The images anywhere under a folder, hidden files aside."""
    found = (path for path in Path(folder).rglob("[!.]*") if path.suffix.lower() in SUFFIXES)
    if not (images := sorted(path for path in found if path.is_file())):
        raise ValueError(f"{folder} is not a folder with images in it")
    return images


def make_dataset(folder: Path, camera: Camera, files: int, images: list[Path] | None = None) -> Path:
    """Fills a new folder with copies drawn evenly from `images`, or else from made-up JPEGs, and returns it."""
    images = images or _made_up_images(camera, folder.with_name(f"{folder.name}-originals"), files)
    folder.mkdir()
    for row in range(files):
        image = images[row * len(images) // files]
        # Links would share their pages, and so fit in the processor's cache.
        shutil.copyfile(image, folder / f"{row:08}{image.suffix.lower()}")
    # Otherwise the kernel writes the copies out during a measurement.
    os.sync()
    return folder


def count_originals(camera: Camera, files: int, images: list[Path] | None = None) -> int:
    """How many different images a dataset has. A small one gets few made-up images, because they are slow to make."""
    return min(len(images), files) if images else min(camera.samples, 1 + files // 16)


def _made_up_images(camera: Camera, folder: Path, files: int) -> list[Path]:
    """Writes JPEGs that cost about as much to decode as real ones."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    paths = [folder / f"{number:03}.jpg" for number in range(count_originals(camera, files))]
    for number, path in enumerate(paths):
        path.write_bytes(_photograph(camera, camera.shapes[number % len(camera.shapes)], rng))
    return paths


def _photograph(camera: Camera, shape: tuple[int, int], rng: np.random.Generator) -> bytes:
    """A smooth coloured scene, with as much texture as brings the file to the camera's size."""
    scene = 128 + 28 * _noise(shape, (128, 64, 32), channels=3, rng=rng)
    # Mostly in brightness and uneven across the frame, as a photograph's detail is.
    texture = _noise(shape, (8, 4, 2, 1), channels=1, rng=rng) + 0.3 * _noise(shape, (4, 2), 3, rng)
    texture *= np.abs(_noise(shape, (64,), channels=1, rng=rng))

    def encode(strength: float, rows: int) -> bytes:
        pixels = np.clip(scene[:rows] + strength * texture[:rows], 0, 255).astype(np.uint8)
        return bytes(simplejpeg.encode_jpeg(pixels, camera.quality, colorsubsampling=camera.subsampling))

    low, high, rows = 0.0, 64.0, min(shape[0], TRIAL_ROWS)
    for _ in range(8):
        strength = (low + high) / 2
        if len(encode(strength, rows)) < camera.bytes_per_pixel * rows * shape[1]:
            low = strength
        else:
            high = strength
    return encode(strength, shape[0])


def _noise(shape: tuple[int, int], grains: tuple[int, ...], channels: int, rng: np.random.Generator) -> np.ndarray:
    """The sum of one layer of smooth noise for each grain size, in pixels."""
    height, width = shape
    total = np.zeros((height, width, channels), np.float32)
    for grain in grains:
        coarse = rng.standard_normal((height // grain + 1, width // grain + 1, channels), np.float32)
        total += cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC).reshape(total.shape)
    return total
