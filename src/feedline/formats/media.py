"""Whether a source's files are images or videos. Folders, globs and manifests of both are read by the same code."""

import contextlib
import contextvars
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from feedline.core import files
from feedline.core.catalog import Catalog
from feedline.core.texts import Texts


class Medium(NamedTuple):
    noun: str
    """The word for one file, which is also the default column's name and its type in `types`."""
    format: str
    """The format of a plain folder of them."""
    extensions: tuple[str, ...]
    usual_extensions: tuple[str, ...]
    """Those that are tried after a bare id."""
    has_extension: Callable[[str], bool]
    column_names: re.Pattern[str]
    """The names that manifests give to a column of their paths."""

    def catalog(self, folder: str, names: Texts) -> Catalog:
        return Catalog({self.noun: files.Files.under(folder, names).holding(self.noun)})


_PATH = r"s?[ _-]?(path|name|file|filename|id)?s?|(rel(ative)?|full)?[ _-]?paths?|fname"
IMAGES = Medium(
    "image",
    "folder",
    files.EXTENSIONS + files.RARER_EXTENSIONS,
    (".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".PNG", ".tif", ".tiff", ".bmp", ".webp"),
    files.has_image_extension,
    re.compile(rf"(image|img|file|photo|picture|frame){_PATH}|((image|img|photo)[ _-]?)?ur[li]s?"),
)
VIDEOS = Medium(
    "video",
    "videos",
    files.VIDEO_EXTENSIONS,
    (".mp4", ".avi", ".webm", ".mkv", ".mov", ".MP4", ".MOV", ".mpg", ".m4v"),
    files.has_video_extension,
    re.compile(rf"(video|vid|clip|movie|file){_PATH}"),
)
_current = contextvars.ContextVar("medium", default=IMAGES)


@contextlib.contextmanager
def reading(medium: Medium) -> Iterator[None]:
    token = _current.set(medium)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Medium:
    return _current.get()


def noun() -> str:
    return _current.get().noun


def has_extension(name: str) -> bool:
    return _current.get().has_extension(name)


def of_type(kind: str | None) -> Medium:
    """The medium of a column of files, given what `types` says of it."""
    return current() if kind is None else VIDEOS if kind == "video" else IMAGES
