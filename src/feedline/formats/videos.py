"""A folder of videos, which is read as a folder of images is, and the places from which videos cannot be read."""

import numpy as np

from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.formats import folder, media
from feedline.formats.options import SourceOptions

READS_URLS = True
"""So that the refusal is that of `check_places`."""
_ROWS_INSPECTED = 256


def recognizes(path: str) -> bool:
    return folder.recognizes(path)


def read(path: str, options: SourceOptions) -> Catalog:
    with media.reading(media.VIDEOS):
        return folder.read(path, options, media.VIDEOS.extensions)


def check_places(catalog: Catalog) -> None:
    """A decoder seeks in its video, so each must be a file of its own on a disk."""
    for column in (each for each in catalog.images.values() if each.is_of_videos):
        rows = np.linspace(0, len(column) - 1, min(len(column), _ROWS_INSPECTED), dtype=np.int64)
        for row, file in zip(rows.tolist(), column.locators(rows), strict=True):
            if file.archive or file.is_remote:
                place = "inside shards or tables" if file.archive else "by URL"
                raise DataError(
                    f"{shown(column.path(row))} is a video, and videos cannot be read {place}. Put them on a disk as "
                    "files, and load them from there."
                )
