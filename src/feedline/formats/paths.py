"""A list of image paths, taken in the order given."""

import contextlib
import os
import reprlib
from typing import Any

from feedline.core.catalog import Catalog
from feedline.core.errors import DataError
from feedline.core.files import Files, can_be_a_name, has_image_extension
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


def read(texts: list[Any]) -> Catalog:
    if not texts:
        raise DataError("The list of paths is empty. Give at least one image.")
    if set(map(type, texts)) != {str}:
        texts = [_text(path, position) for position, path in enumerate(texts)]
    with contextlib.suppress(ValueError):
        if all(texts):
            return Catalog({"image": Files.of_paths(texts)})
    position = next(i for i, text in enumerate(texts) if not can_be_a_name(text))
    raise _not_a_path(texts[position], position)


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
