"""What the loaders are asked to produce. A new workload is one more entry in `WORKLOADS`."""

from dataclasses import dataclass, replace

Triple = tuple[float, float, float]

BATCH_SIZE = 64
# RandomResizedCrop as torchvision has it: the window's share of the image's area, and its width over its height.
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)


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
CAMERAS = {workload.camera.name: workload.camera for workload in WORKLOADS.values()}
