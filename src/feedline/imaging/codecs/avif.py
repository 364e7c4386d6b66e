"""AVIF, by OpenCV. That ignores the container's rotation and mirroring, which Pillow reports as an EXIF orientation."""

from feedline.imaging import headers
from feedline.imaging.codecs import by_opencv, by_pillow
from feedline.imaging.raster import Raster, Use


def read(data: bytes, use: Use) -> Raster:
    raster = by_opencv.attempt(data, use)
    if raster and b"irot" not in data and b"imir" not in data:
        return raster
    with by_pillow.opened(data, "Avif") as image:
        raster = raster or by_pillow.raster_of(image, use)
        return raster._replace(orientation=headers.exif_orientation(image.info.get("exif", b"")))


def count(data: bytes) -> int:
    return by_pillow.frames(data, "Avif")
