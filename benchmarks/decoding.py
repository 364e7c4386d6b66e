"""The CPU time to decode one file of each format but JPEG, beside plain OpenCV and Pillow."""

import functools
import io
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import cv2
import numpy as np
from PIL import Image

from benchmarks.harness import COUNT, Figure, benchmark
from feedline.imaging.decoding import Decoder

SIZES = (32, 32), (375, 500)
KINDS = [("PNG", "RGB"), ("PNG", "RGBA"), ("PPM", "RGB"), ("PPM", "L"), ("BMP", "RGB"), ("WEBP", "RGB"), ("GIF", "P")]
KINDS += [("TIFF", "RGB"), ("TIFF", "RGBA"), ("TIFF", "L"), ("TIFF", "I;16"), ("TIFF tiff_lzw", "RGB"), ("AVIF", "RGB")]


def files() -> Iterator[tuple[str, bytes]]:
    random = np.random.default_rng(0)
    for height, width in SIZES:
        scene = cv2.resize(random.integers(0, 240, (6, 8, 3), np.uint8), (width, height))
        scene += random.integers(0, 8, scene.shape, np.uint8)
        for kind, mode in KINDS:
            image = Image.fromarray(scene[:, :, 0] * np.uint16(257) if mode == "I;16" else scene).convert(mode)
            name, _, compression = kind.partition(" ")
            image.save(file := io.BytesIO(), name, **({"compression": compression} if compression else {}))
            yield f"{kind} {mode} {height}×{width}", file.getvalue()


def by_opencv(data: bytes) -> object:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


def by_pillow(data: bytes) -> object:
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def microseconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """Returns each call's best time, in alternating rounds."""
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    count = max(1, int(0.01 / max(1e-6, min(timers[0].repeat(3, 1)))))
    seconds = [[timer.timeit(count) for timer in timers] for _ in range(rounds)]
    return list(1e6 * np.min(seconds, 0) / count)


@benchmark
@click.option("--rounds", type=COUNT, default=9, help="Measurements of each decoder.")
def decoding(scratch: Path, rounds: int) -> Iterator[Figure]:
    """Times the decoding of a small and a large image in each format, from memory and on one thread."""
    cv2.setNumThreads(0)
    for name, data in files():
        calls = [functools.partial(each, data) for each in (Decoder().decode, by_opencv, by_pillow)]
        ours, opencv, pillow = microseconds(calls, rounds)
        yield Figure(name, ours, "µs", f"OpenCV {opencv:,.0f}, Pillow {pillow:,.0f}")
