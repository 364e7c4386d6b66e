"""A `.npy` file that holds an array of images."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from feedline.core import urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.files import LFS_POINTER
from feedline.formats import pixels
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, homes, unpacking
from feedline.storage.opening import opened

ENDINGS = (".npy",)
READS_URLS = True
_KIND = "pixels-2"


def recognizes(path: str) -> bool:
    return urls.without_query(path).lower().endswith(ENDINGS) and filesystem.is_file(path)


def read(path: str, options: SourceOptions) -> Catalog:
    home = homes.of_file(path)
    with (filesystem.binary if urls.is_url(path) else opened)(path) as file:
        dimensions, is_fortran, kind = _header(file, path)
        offset = file.tell()
        if isinstance(layout := pixels.layout_of(shown(path), dimensions, kind), str):
            raise DataError(f"{shown(path)} {layout}")
        if file.seek(0, os.SEEK_END) < offset + math.prod(dimensions) * kind.itemsize:
            raise DataError(f"{shown(path)} is cut short. Copy or download it again.")
    if is_fortran or not layout.is_as_stored:
        home, offset = homes.of_copy(home, unpacking.once(path, _KIND, functools.partial(_convert, path, layout))), 0
    elif homes.needs_a_copy(path):
        home = homes.of_copy(home, unpacking.once(path, "download", functools.partial(homes.download, path)))
    return Catalog({"image": layout.files(home, offset, dimensions[0])})


def _header(file: BinaryIO, path: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if file.read(len(LFS_POINTER)) == LFS_POINTER:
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


def _convert(path: str, layout: pixels.Layout, target: Path, tick: Callable[[], None]) -> None:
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
