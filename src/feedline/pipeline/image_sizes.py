"""Each image's size, for `buckets`: from the table, from a shard's JSON, or from the files' headers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError, shown
from feedline.core.files import ABSENT, Files
from feedline.core.members import Members
from feedline.core.spec import Spec
from feedline.core.texts import Rows
from feedline.core.views import views_of
from feedline.storage import members

_NAMES = [(f"{start}height", f"{start}width") for start in ("", "image_", "img_", "image.", "image/", "image")]
_HEADERS, _JSON = "sizes-1", "json-sizes-1"
_ROWS_TRIED, _TOLERANCE = 32, 1.05
_FIRST_TRANSPOSED = 5
"""The EXIF orientations from here on swap the height and the width."""
Tick = Callable[[], None]


class ImageSizes(NamedTuple):
    stored: NDArray[np.int32]
    """Each row's height, width and EXIF orientation. All are 0 for a bad file, and the last for a stated size."""
    warnings: list[str]

    def as_decoded(self, exif: bool) -> NDArray[np.int32]:
        sizes = self.stored[:, :2]
        return np.where(self.stored[:, 2:] >= _FIRST_TRANSPOSED, sizes[:, ::-1], sizes) if exif else sizes


def deciding_column(spec: Spec, catalog: Catalog) -> str | None:
    """Returns the column whose sizes a resolved spec needs, if any. Raises `OptionError` if buckets do not apply."""
    if not spec.buckets:
        return None
    views = views_of(spec)
    if videos := [view.column for view in views if view.clip or catalog.images[view.column].has_sequences]:
        raise OptionError(f"buckets is for single images, and {videos[0]!r} is stored as videos or arrays. Pass size.")
    if not (columns := [view.column for view in sorted(views, key=lambda view: bool(view.mask)) if not view.size]):
        raise OptionError("buckets is set, and this stream has no image without a size of its own. Leave one out.")
    return None if spec.roi else columns[0]


def measured(catalog: Catalog, column: str, tick: Tick = lambda: None) -> ImageSizes:
    """Calls `tick` for as long as it makes progress."""
    files = catalog.images[column]
    stored, source = np.zeros((len(catalog), 3), np.int32), ""
    if files is catalog.first:  # The columns and the JSON do not say which image they describe.
        source = _from_columns(catalog, stored) or _from_json(catalog, stored, tick)
    is_stated = stored[:, :2].all(1)
    stored[~is_stated] = _from_headers(files, np.flatnonzero(~is_stated), tick)
    return ImageSizes(stored, _doubts(files, stored, _spread(np.flatnonzero(is_stated)), source, tick))


def _spread(rows: Rows) -> Rows:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_TRIED), dtype=np.int64)]


def _from_headers(files: Files, rows: Rows, tick: Tick) -> NDArray[np.int32]:
    from feedline.imaging.sizes import stored_size
    from feedline.storage.file_facts import facts_of

    return facts_of(files, rows, _HEADERS, stored_size, tick)


def _from_columns(catalog: Catalog, stored: NDArray[np.int32]) -> str:
    """Fills in the rows that state a size, and returns where they do."""
    names = {name.casefold(): name for name, each in catalog.numbers.items() if each.ndim == 1}
    for height, width in _NAMES:
        if height in names and width in names:
            sizes = np.stack([catalog.numbers[names[height]], catalog.numbers[names[width]]], 1)
            is_a_size = ((sizes >= 1) & (sizes < 2**31)).all(1)
            stored[is_a_size, :2] = sizes[is_a_size]
            return f"the columns {names[height]!r} and {names[width]!r}"
    return ""


def _from_json(catalog: Catalog, stored: NDArray[np.int32], tick: Tick) -> str:
    from feedline.storage.file_facts import facts_of

    for column in catalog.columns.values():
        if isinstance(column, Members) and column.content == "json":
            rows, parse = np.flatnonzero(column.places[:, 2] != ABSENT), functools.partial(_in_json, column.encoding)
            kind = f"{_JSON}-{column.encoding}"
            if facts_of(column, _spread(rows), kind, parse, tick).any():
                stored[rows] = facts_of(column, rows, kind, parse, tick)
                return f"the .{shown(column.suffix)} members"
    return ""


def _in_json(encoding: str, data: bytes, is_whole: bool) -> tuple[int, int, int]:
    value = members.parsed(data, "json", encoding)
    named: dict[str, Any] = {key.casefold(): each for key, each in value.items()} if isinstance(value, dict) else {}
    for pair in _NAMES:
        if all(type(named.get(name)) in (int, float) and 1 <= named[name] < 2**31 for name in pair):
            return int(named[pair[0]]), int(named[pair[1]]), 0
    return 0, 0, 0


def _doubts(files: Files, stated: NDArray[np.int32], rows: Rows, source: str, tick: Tick) -> list[str]:
    """Compares some stated sizes with the headers, since a `height` may as well be that of a box or a person."""
    found = ImageSizes(_from_headers(files, rows, tick), []).as_decoded(exif=True)
    for row, (height, width) in zip(rows.tolist(), found.tolist(), strict=True):
        said_height, said_width, _ = stated[row].tolist()
        if height and not 1 / _TOLERANCE < said_height * width / (said_width * height) < _TOLERANCE:
            return [
                f"buckets takes the images' sizes from {source}, which give {said_height}×{said_width} for "
                f"{shown(files.path(row))}. Upright, it is {height}×{width}. Correct them, or have the files' headers "
                "read, by setting table['height'] and table['width'] to zeros."
            ]
    return []
