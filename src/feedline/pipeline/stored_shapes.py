"""The size and orientation of a file's image, which annotations need even if its pixels come from the cache.

The cache keeps them in extra rows below the pixels, so the two are always stored, checked and dropped together.
"""

import struct
from typing import NamedTuple, Self

import numpy as np

from feedline.core.ops import Image
from feedline.imaging.decoding import Decoder

_FOOTER = struct.Struct("<III")


class StoredShape(NamedTuple):
    height: int
    width: int
    orientation: int = 1
    """The file's EXIF orientation, whether or not the stream applies it. The size is that before it."""

    @classmethod
    def of_last(cls, decoder: Decoder) -> Self:
        height, width = decoder.full_size
        is_turned = decoder.applies_exif and decoder.orientation >= 5
        return cls(width, height, decoder.orientation) if is_turned else cls(height, width, decoder.orientation)

    @property
    def upright(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation >= 5 else (self.height, self.width)


def attached(image: Image, shape: StoredShape) -> Image:
    footer = np.zeros((_extra_rows(image), *image.shape[1:]), np.uint8)
    _FOOTER.pack_into(footer.reshape(-1).data, 0, *shape)
    return np.concatenate([image, footer])


def detached(record: Image) -> tuple[Image, StoredShape]:
    height = len(record) - _extra_rows(record)
    return record[:height], StoredShape(*_FOOTER.unpack_from(record[height:].reshape(-1).data))


def _extra_rows(image: Image) -> int:
    return int(-(-_FOOTER.size // (image.shape[1] * image.shape[2])))
