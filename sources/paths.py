"""A list of image paths, taken in the order given."""

import contextlib
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline.core.errors import DataError
from feedline.core.table import Table

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".gif", ".avif", ".jp2"),
)
_GROUP = 1 << 16


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_image_file(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS) and os.path.isfile(path)


def read_one(path: str, _on_found: Callable[[int], None]) -> Table:
    return read([path])


def read(source: Iterable[Any]) -> Table:
    texts = source if isinstance(source, list) else list(source)
    if not texts:
        raise DataError("The list of paths is empty. Give at least one image.")
    if set(map(type, texts)) != {str}:
        texts = [_text(path, position) for position, path in enumerate(texts)]
    # Names are kept relative to the folder that they share, so a dataset is the same wherever it is mounted.
    first, last = min(texts), max(texts)
    shared = os.path.commonprefix([first, last])  # noqa: RUF071 (cut back to a slash below)
    shared = shared[: shared.rfind("/") + 1]

    def groups() -> Iterator[list[str]]:
        cut = len(shared)
        for start in range(0, len(texts), _GROUP):
            # A doubled slash after the shared folder must not leave a name that looks absolute.
            group = texts[start : start + _GROUP]
            yield [text[cut:].lstrip("/") for text in group] if cut else group

    root = os.path.expanduser(shared)
    with contextlib.suppress(ValueError):
        if first and b"\0" not in os.fsencode(root):
            return Table.of(root if os.path.isabs(root) else os.path.join(os.getcwd(), root), groups())
    position = next(i for i, text in enumerate(texts) if not _can_be_a_name(text))
    raise _not_a_path(texts[position], position)


def _can_be_a_name(text: str) -> bool:
    with contextlib.suppress(UnicodeEncodeError):
        return bool(text) and b"\0" not in os.fsencode(text)
    return False


def _text(path: Any, position: int) -> str:
    try:
        return str(os.fsdecode(path))
    except TypeError:
        raise _not_a_path(path, position) from None


def _not_a_path(item: object, position: int) -> DataError:
    return DataError(f"Item {position} of the list is {reprlib.repr(item)}, not a path. Give only image paths.")
