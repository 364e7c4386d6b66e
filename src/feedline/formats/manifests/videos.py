"""Deciding whether a manifest or a table lists images or videos. One that lists both is of images."""

import contextlib
import os
from collections.abc import Callable

import numpy as np

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, FeedlineError, shown
from feedline.core.files import has_image_extension, has_video_extension
from feedline.core.texts import Rows, Texts, decoded
from feedline.formats import cells, media
from feedline.formats.options import SourceOptions


class NoPaths(DataError):
    """It is not known which column names the files."""


def read_as_either(read: Callable[[], Catalog], options: SourceOptions) -> Catalog:
    """Calls `read` for images, and then for videos if that has found no image."""
    kinds = set((options.types or {}).values())
    if options.format == "videos" or "video" in kinds:
        with media.reading(media.VIDEOS):
            return read()
    if "image" in kinds:
        return read()
    of_images = account.Account()
    try:
        with account.kept_in(of_images):
            catalog = read()
    except FeedlineError as error:
        try:
            return _of_videos(read)
        except FeedlineError as other:
            if isinstance(error, NoPaths) and not isinstance(other, NoPaths):
                raise other from None
        account.adopt(of_images)
        raise
    if not _has_images(catalog):
        with contextlib.suppress(NoPaths if _has_videos(catalog) else FeedlineError):
            return _of_videos(read)
    account.adopt(of_images)
    _mention_videos(catalog)
    return catalog


def _of_videos(read: Callable[[], Catalog]) -> Catalog:
    with media.reading(media.VIDEOS), account.tentatively():
        if not _has_videos(catalog := read()):
            raise NoPaths
    return catalog


def _rows(count: int) -> Rows:
    return np.arange(0, count, count // cells.PROBES + 1)


def _has_videos(catalog: Catalog) -> bool:
    return any(map(has_video_extension, decoded(catalog.first.names.at(_rows(len(catalog))))))


def _has_images(catalog: Catalog) -> bool:
    """An image need not have an extension, so any file counts that is no video, and may exist."""
    files = catalog.first.locators(_rows(len(catalog)))
    others = [(file, name) for file in files if not has_video_extension(name := os.fsdecode(file.name))]
    return any(has_image_extension(name) or file.is_remote or os.path.isfile(name) for file, name in others)


def _mention_videos(catalog: Catalog) -> None:
    for name, column in catalog.columns.items():
        if isinstance(column, Texts) and len(column) and has_video_extension(column.take(_rows(1)).tolist()[0]):
            account.note(f'The column {name!r} is text. To read its videos, pass types={{"{shown(name)}": "video"}}.')
