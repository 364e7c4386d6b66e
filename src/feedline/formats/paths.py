"""A list of paths of images or videos, taken in the order given."""

import contextlib
import os
import reprlib
from typing import Any

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.files import Files, can_be_a_name, has_image_extension, has_video_extension
from feedline.formats import cells
from feedline.storage import filesystem

_OF_THE_SYSTEM = frozenset(
    [
        *("__macosx", "__pycache__", "lost+found", "thumbs.db", "desktop.ini", "icon\r"),
        *("$recycle.bin", "recycler", "system volume information"),
        *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "@tmp", "~snapshot"),
    ]
)
"""What operating systems and network drives add to a folder."""


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _OF_THE_SYSTEM


def is_image_file(path: str) -> bool:
    return has_image_extension(path) and filesystem.is_file(path)


def read(texts: list[Any], format: str | None = None) -> Catalog:
    if not texts:
        raise DataError("The list of paths is empty. Give at least one image.")
    if set(map(type, texts)) != {str}:
        texts = [_text(path, position) for position, path in enumerate(texts)]
    with contextlib.suppress(ValueError):
        if all(texts):
            kind = "video" if format == "videos" or _are_videos(texts) else "image"
            return Catalog({kind: Files.of_paths(texts).holding(kind)})
    position = next(i for i, text in enumerate(texts) if not can_be_a_name(text))
    raise _not_a_path(texts[position], position)


def _are_videos(texts: list[str]) -> bool:
    video = next(filter(has_video_extension, cells.probes(texts)), None)
    if video and (image := next(filter(has_image_extension, texts), None)):
        account.doubt(
            f"The list has images such as {shown(image)}, so videos such as {shown(video)} are bad samples. List only "
            "one kind."
        )
        return False
    return bool(video)


def _text(path: Any, position: int) -> str:
    try:
        return str(os.fsdecode(path))
    except TypeError:
        raise _not_a_path(path, position) from None


def _not_a_path(item: object, position: int) -> DataError:
    return DataError(
        f"Item {position} of the list is {reprlib.repr(item)}, not a path. Give only image paths; for labels too, "
        'pass {"image": paths, "label": labels}.'
    )
