"""A `.npy` file that holds an array of images, and how any such array becomes files that the workers decode."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.files import Files, Home
from feedline.formats import pixels
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, homes, unpacking
from feedline.storage.opening import opened

ENDINGS = (".npy",)
READS_URLS = True
_KIND = "pixels-2"
_MOST_LIKELY_BANDS = 16
_BYTES_AT_ONCE = 16 << 20


class Layout(NamedTuple):
    """Each image of an array is a file that consists of `header` and `length` bytes of pixels."""

    header: bytes
    length: int
    picture: pixels.Shape | None
    """It is set for 8-bit grey and RGB, which become PGM and PPM. Other images keep their type, bands and order."""
    is_as_stored: bool
    """Whether a C-ordered array already has those bytes."""

    def converted(self, array: NDArray[Any]) -> Iterator[memoryview]:
        """Yields the bytes, a few images at a time."""
        if self.picture:
            return pixels.converted(array, self.picture)
        step = 1 + _BYTES_AT_ONCE // self.length
        return (bytes_of(np.ascontiguousarray(array[at : at + step])) for at in range(0, len(array), step))

    def files(self, home: Home, offset: int, count: int) -> Files:
        rows_of_bytes = pixels.files(home, offset, count, pixels.Shape(1, self.length, 1, None))
        return dataclasses.replace(rows_of_bytes, homes=(home._replace(header=self.header),))


def bytes_of(contiguous: NDArray[Any]) -> memoryview:
    return contiguous.reshape(-1).view(np.uint8).data


def layout_of(name: str, dimensions: tuple[int, ...], kind: np.dtype[Any]) -> Layout | str:
    """Returns the layout, or else the problem and its remedy, to continue a sentence that names the array."""
    shape = pixels.shape_of(dimensions)
    axis = shape.axis if shape else _axis_of_bands(dimensions)
    if not shape and not axis:
        return (
            f"has the shape {dimensions}, and images have (N, H, W), (N, H, W, C) or (N, C, H, W). With more than "
            f"{_MOST_LIKELY_BANDS} bands they must be square. Reshape it, and pass a single image as array[None]."
        )
    if not dimensions[0]:
        return "has no images. Check the filter that made it."
    if kind.kind not in "buif" or kind.itemsize > 8:
        return f"holds {kind}, and images hold integers or floats of up to 64 bits. Convert it with astype."
    if axis == 1:
        account.note(f"The images in {name} have their channels first.")
    bands = dimensions[axis] if axis else 1
    if shape and kind == np.uint8 and bands == shape.channels:
        return Layout(shape.header, shape.length, shape, pixels.is_as_stored(dimensions, shape))
    height, width = dimensions[2:] if axis == 1 else dimensions[1:3]
    header = f"FEEDLINE-RAW {kind.str} {height} {width} {bands} {'CHW' if axis == 1 else 'HWC'}\n"
    return Layout(header.encode(), height * width * bands * kind.itemsize, None, True)


def _axis_of_bands(dimensions: tuple[int, ...]) -> int | None:
    """Square images show which axis has the bands. Otherwise it is the shortest, if that is short."""
    if len(dimensions) != 4 or 0 in dimensions[1:]:
        return None
    _, first, middle, last = dimensions
    if first != last and middle in (first, last):
        return 3 if middle == first else 1
    if first != last and min(first, last) <= min(middle, _MOST_LIKELY_BANDS):
        return 3 if last < first else 1
    return None


def recognizes(path: str) -> bool:
    return urls.without_query(path).lower().endswith(ENDINGS) and filesystem.is_file(path)


def read(path: str, options: SourceOptions) -> Catalog:
    home = homes.of_file(path)
    with (filesystem.binary if urls.is_url(path) else opened)(path) as file:
        dimensions, is_fortran, kind = _header(file, path)
        offset = file.tell()
        if isinstance(layout := layout_of(shown(path), dimensions, kind), str):
            raise DataError(f"{shown(path)} {layout}")
        if file.seek(0, os.SEEK_END) < offset + math.prod(dimensions) * kind.itemsize:
            raise DataError(f"{shown(path)} is cut short. Copy or download it again.")
    if is_fortran or not layout.is_as_stored:
        home, offset = homes.of_copy(home, unpacking.once(path, _KIND, functools.partial(_convert, path, layout))), 0
    elif homes.needs_a_copy(path):
        home = homes.of_copy(home, unpacking.once(path, "download", functools.partial(homes.download, path)))
    return Catalog({"image": layout.files(home, offset, dimensions[0])})


def _header(file: BinaryIO, path: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if file.read(23) == b"version https://git-lfs":
        raise DataError(f'{shown(path)} is a Git LFS pointer, not the file itself. Run "git lfs pull".')
    file.seek(0)
    try:
        header = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
        if min(header[0], default=0) < 0:
            raise ValueError("its shape is negative")
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        why = shown(str(error)[:100])
        raise DataError(f"{shown(path)} is no .npy file, or is damaged ({why}). Copy or download it again.") from None
    return header


def _convert(path: str, layout: Layout, target: Path, tick: Callable[[], None]) -> None:
    download = target.with_name("download")
    try:
        if urls.is_url(path):
            homes.download(path, download, tick)
        with open(target, "wb") as file:
            for part in layout.converted(np.load(download if urls.is_url(path) else path, "r")):
                file.write(part)
                tick()
    finally:
        download.unlink(missing_ok=True)
