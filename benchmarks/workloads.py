"""What the loaders are asked to produce. A new workload is one more entry in `WORKLOADS`."""

from dataclasses import dataclass

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Camera:
    """The JPEGs to make when no folder is given."""

    shapes: tuple[tuple[int, int], ...]
    # Entropy decoding is most of a decoder's time, and it goes by bytes rather than pixels.
    bytes_per_pixel: float
    quality: int
    subsampling: str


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


WORKLOADS = {
    "drive": Workload(
        size=(80, 160),
        mean=(0.0, 0.0, 0.0),
        std=(1.0, 1.0, 1.0),
        normalize="rl",
        layout="HWC",
        camera=Camera(((160, 320),), bytes_per_pixel=0.27, quality=75, subsampling="420"),
    ),
    "photo": Workload(
        size=(224, 224),
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        normalize="imagenet",
        layout="CHW",
        camera=Camera(
            ((375, 500), (333, 500), (500, 375), (480, 640), (375, 500), (400, 400)),
            bytes_per_pixel=0.56,
            quality=92,
            subsampling="444",
        ),
    ),
}
