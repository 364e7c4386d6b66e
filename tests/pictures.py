"""Images made for the tests, and what OpenCV and NumPy say a batch of them should be."""

import cv2
import numpy as np

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def picture(seed, height=24, width=32):
    """Smooth enough for a JPEG to keep, and different for every seed and channel."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def grainy(seed, height=96, width=128):
    """As a JPEG it has enough data to go to Feedline's own decoder, and not to simplejpeg."""
    return picture(seed, height, width) // 2 + noise(seed, height, width) // 2


def encoded(rgb, extension=".jpg", *flags):
    return cv2.imencode(extension, rgb[:, :, ::-1], flags)[1].tobytes()


def write(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(rgb, path.suffix))
    return path


def write_set(folder, count, classes=("cat", "dog"), height=24, width=32, seed=0, draw=picture):
    """Returns the paths in the order of their rows."""
    names = [f"{classes[i % len(classes)]}/{i:04}.jpg" if classes else f"{i:04}.jpg" for i in range(count)]
    return sorted(write(folder / name, draw(seed + i, height, width)) for i, name in enumerate(names))


def opencv_rgb(data):
    data = data if isinstance(data, bytes) else data.read_bytes()
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[:, :, ::-1]


def area(rgb, height, width):
    return cv2.resize(np.ascontiguousarray(rgb), (width, height), interpolation=cv2.INTER_AREA)


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.float64) - b).max()


def frozen(batches):
    """Batches as values that compare byte for byte."""

    def of(value):
        return value if isinstance(value, list) else (value.dtype.str, value.shape, value.tobytes())

    return [{key: of(value) for key, value in batch.items()} for batch in batches]


def rows(batches):
    return [row for batch in batches for row in batch["index"].tolist()]
