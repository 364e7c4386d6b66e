"""Makes JPEGs that cost about as much to decode as real ones."""

from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from benchmarks.workloads import Camera

# The strength of the texture is tuned on this many rows, which saves time on large images.
TRIAL_ROWS = 512


def make_samples(camera: Camera, folder: Path) -> list[Path]:
    folder.mkdir()
    rng = np.random.default_rng(0)
    paths = [folder / f"{number:03}.jpg" for number in range(camera.samples)]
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
