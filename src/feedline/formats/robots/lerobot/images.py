"""A camera whose frames are in the data files: as image files, as the paths of those, or as arrays."""

import functools
import hashlib
import math
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.core.errors import DataError, shown
from feedline.core.files import ABSENT, UNCHECKED, Files
from feedline.core.texts import Texts
from feedline.formats import pixels, signatures
from feedline.formats.arrow import images, scanning, schemas, stored
from feedline.formats.robots.lerobot.info import Feature, Info
from feedline.formats.robots.lerobot.rows import DataFile, Rows
from feedline.storage import homes, unpacking
from feedline.storage.indexes import Tick
from feedline.storage.opening import opened

_KIND = "lerobot-frames-1"
"""The name and version of the cached folder for a column of arrays. It has these two files."""
_FRAMES, _LENGTHS = "frames", "lengths"
_ROWS_AT_ONCE = 4


def of(info: Info, rows: Rows, cameras: list[str], order: NDArray[np.int64], tick: Tick) -> dict[str, Files]:
    """The cameras' frames for these rows. Each of their files must have all the cameras."""
    if not cameras:
        return {}
    of_row = rows.starts.searchsorted(order, "right") - 1
    used, parts = np.unique(of_row), []
    for at in used.tolist():
        parts.append(_of_file(info, rows.files[at], cameras, tick))
        tick()
    counts = np.diff(rows.starts)[used]
    order = order - rows.starts[of_row] + (np.cumsum(counts) - counts)[used.searchsorted(of_row)]
    joined = {name: Files.joined([part[name] for part in parts]) for name in cameras}
    is_whole = np.array_equal(order, np.arange(counts.sum()))
    return joined if is_whole else {name: column.take(order) for name, column in joined.items()}


def _of_file(info: Info, file: DataFile, cameras: list[str], tick: Tick) -> dict[str, Files]:
    path, found = info.path(file.name), {}
    roots, index = [info.root, os.path.dirname(path)], functools.cache(lambda: stored.index_of(path, files_only=True))
    for name in cameras:
        kind = file.cameras[name]
        if schemas.is_list(getattr(kind, "storage_type", kind)):
            found[name] = _of_arrays(path, name, info.features.get(name, Feature()), tick)
        elif schemas.is_text(kind):
            found[name] = images.files(path, name, stored.column_of(path, name)[name], [], roots)
        else:
            found[name] = images.files(path, name, index().table[name], index().homes, roots)
    return found


def _of_arrays(path: str, name: str, feature: Feature, outer: Tick) -> Files:
    """Parquet stores even bytes in lists as encoded 32-bit numbers, so the frames are unpacked into the cache."""

    def fill(folder: Path, tick: Tick) -> None:
        folder.mkdir()
        lengths = []
        with opened(path) as source, open(folder / _FRAMES, "wb") as target, scanning.naming_damage(path):
            for batch in scanning.parquet_file(source).iter_batches(_ROWS_AT_ONCE, columns=[name], use_threads=False):
                for row in range(batch.num_rows):
                    data = _as_a_file(batch[0].slice(row, 1), feature, f"In {shown(path)}, {name!r}")
                    lengths.append(target.write(data) or ABSENT)
                tick()
                outer()
        np.array(lengths, "<i8").tofile(folder / _LENGTHS)

    original = homes.of_file(path)
    key = hashlib.sha256(repr((name, feature.dtype, feature.shape)).encode()).hexdigest()[:16]
    folder = Path(unpacking.once(path, f"{_KIND}-{key}", fill))
    try:
        lengths, home = np.fromfile(folder / _LENGTHS, "<i8"), homes.of_copy(original, folder / _FRAMES)
    except OSError:
        raise DataError(f"The cached frames of {shown(path)} are damaged. Delete {shown(folder)}.") from None
    places = np.full((len(lengths), 4), UNCHECKED, np.int64)
    places[:, 0], places[:, 1], places[:, 2] = 0, np.cumsum(lengths.clip(0)) - lengths.clip(0), lengths
    return Files((home,), Texts.of_any(f"row {row} ({length} bytes)" for row, length in enumerate(lengths)), places)


def _as_a_file(cell: pa.Array, feature: Feature, where: str) -> bytes:
    """One row's array as an image file. It is empty if there is no frame."""
    cell, shape = getattr(cell, "storage", cell), list[int]()
    while schemas.is_list(cell.type) and len(cell):
        inner = cell.flatten()
        cell, shape = inner, [*shape, len(inner) // len(cell)]
    if not len(cell) or cell.null_count or math.prod(shape) != len(cell):
        return b""
    array = cell.to_numpy(zero_copy_only=False)
    if (
        array.dtype.kind in "iu"
        and feature.dtype in ("image", "video", "uint8")
        and 0 <= array.min() <= array.max() < 256
    ):
        array = array.astype(np.uint8, copy=False)
    if len(shape) == 1 and math.prod(feature.shape) != len(array) and array.dtype == np.uint8:
        if signatures.is_an_image(array.data):
            return bytes(array.data)
    elif len(shape) == 1 and math.prod(feature.shape) == len(array):
        shape = list(feature.shape)
    layout = pixels.layout_of(where, (1, *shape), array.dtype)
    if isinstance(layout, str):
        raise DataError(f"{where} holds arrays of the shape {tuple(shape)}, which are no images. Correct info.json.")
    return b"".join([layout.header, *layout.converted(array.reshape(1, *shape))])
