"""Decoding with Pillow. It may run in the user's process, so it changes none of Pillow's settings."""

import contextlib
import importlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image

from feedline.core.errors import BadSample
from feedline.imaging.codecs import signatures
from feedline.imaging.raster import CUT_SHORT, Raster, Use, check_size, undecodable

_AS_THEY_ARE = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")
_READS_TO_THE_END = "Jpeg2K"
_NAMES = {"Jpeg2K": "JPEG 2000", "WebP": "WebP"}


class _StrictFile(io.BytesIO):
    """Refuses a read at its end. Pillow would let that pass if the user has set `LOAD_TRUNCATED_IMAGES`."""

    def read(self, size: int | None = -1) -> bytes:
        if not (data := super().read(size)) and size is not None and size > 0:
            raise BadSample(CUT_SHORT)
        return data


def read(data: bytes, use: Use) -> Raster:
    """Reads the formats in `signatures.BY_PILLOW`."""
    return decoded(data, use, str(signatures.first_match(signatures.BY_PILLOW, data)))


def decoded(data: bytes, use: Use, plugin: str) -> Raster:
    with opened(data, plugin) as image:
        return raster_of(image, use)


@contextlib.contextmanager
def opened(data: bytes, plugin: str) -> Iterator[Any]:
    """Opens the file with one plugin, under our pixel limit. Any failure within the block becomes a `BadSample`."""
    kind = getattr(importlib.import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")
    try:
        with kind(io.BytesIO(data) if plugin == _READS_TO_THE_END else _StrictFile(data)) as image:
            check_size(image.height, image.width)
            yield image
    except (BadSample, MemoryError):
        raise
    except PIL.Image.DecompressionBombError as error:
        raise BadSample(f"is too large for Pillow's MAX_IMAGE_PIXELS: {str(error).partition(',')[0]}") from None
    except Exception as error:  # Pillow's plugins raise a dozen types.
        raise undecodable(_NAMES.get(plugin, plugin.upper()), error) from None


def raster_of(image: Any, use: Use) -> Raster:
    if image.mode in ("P", "PA") and use is not Use.MASK:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode not in (*_AS_THEY_ARE, "P", "PA"):
        image = image.convert("RGB")
    samples = np.asarray(image).reshape(image.height, image.width, -1)
    if image.mode == "1":
        return Raster(samples.view(np.uint8).clip(0, 1), white=1)
    return Raster(samples, image.mode.endswith("A"))


def frames(data: bytes, plugin: str) -> int:
    with contextlib.suppress(BadSample), opened(data, plugin) as image:
        return int(image.n_frames)
    return 1
