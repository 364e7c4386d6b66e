"""A folder of images. Classes, labels and order are those of torchvision's `ImageFolder`."""

import itertools
import os
import re
from collections.abc import Iterator

import numpy as np

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.files import EXTENSIONS, Files, has_image_extension
from feedline.core.texts import Texts
from feedline.formats.options import SourceOptions
from feedline.formats.paths import is_hidden
from feedline.storage import filesystem

READS_URLS = True


class NoImages(DataError):
    pass


def recognizes(path: str) -> bool:
    return filesystem.is_folder(path)


def read(path: str, options: SourceOptions) -> Catalog:
    root = filesystem.real(path)
    folders, loose = listing(root)
    classes = [name for name in folders if not _links_to_ancestor(root, name)]
    counts = [0] * len(classes)

    def groups() -> Iterator[list[str]]:
        for label, name in enumerate(classes):
            found = []
            for below, images in walk(root, name + "/"):
                found.append((below.rstrip("/"), images))
                counts[label] += len(images)
                account.found(len(images))
            for below, images in sorted(found):
                yield [f"{below}/{image}" for image in images]

    names = Texts.of(groups())
    if len(names):
        if loose:
            account.doubt(
                f"{len(loose):,} images such as {shown(loose[0])} lie in {shown(path)} itself, beside its class "
                f'folders, and are left out. To load every image with no labels, use "{shown(path)}/**".'
            )
        labels = np.repeat(np.arange(len(classes), dtype=np.int64), counts)
        classes = list(map(urls.name_on_disk, classes)) if urls.is_web(root) else classes
        return Catalog({"image": Files.under(root, names), "label": labels}, classes)
    if not loose:
        raise NoImages(
            f"{shown(path)} holds no images. Feedline looks in it and its subfolders for {', '.join(EXTENSIONS)}."
        )
    account.found(len(loose))
    return Catalog({"image": Files.under(root, Texts.of([loose]))})


def entries(folder: str, most: int | None = None) -> list[str]:
    """The names of up to `most` entries of a folder that are not hidden, unsorted."""
    if urls.is_url(folder):
        names = itertools.chain(*filesystem.listings().listing(folder))
        return list(itertools.islice(itertools.filterfalse(is_hidden, names), most))
    try:
        with os.scandir(folder) as found:
            return list(itertools.islice((entry.name for entry in found if not is_hidden(entry.name)), most))
    except OSError as error:
        raise _unlistable(folder, error) from None


def all_files(folder: str) -> list[str]:
    """The paths of all files in and below a folder that are not hidden, in natural order."""
    paths = [
        os.path.join(folder, below, name)
        for below, _ in walk(folder, "")
        for name in entries(os.path.join(folder, below))
    ]
    return sorted(filter(os.path.isfile, paths), key=in_natural_order)


def in_natural_order(name: str) -> list[str | int]:
    """A sort key that puts run 9 before run 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def _unlistable(folder: str, error: OSError) -> DataError:
    return DataError(f"Cannot list {shown(folder)}: {error.strerror}. Make it readable, or move it out of the dataset.")


def listing(folder: str) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's subfolders and of its images."""
    if urls.is_url(folder):
        found = filesystem.listings().listing(folder)
        visible = itertools.filterfalse(is_hidden, found.folders)
        pictures = (name for name in found.files if name[0] != "." and has_image_extension(name))
        as_on_disk = urls.name_on_disk if urls.is_web(folder) else str
        return sorted(visible, key=as_on_disk), sorted(pictures, key=as_on_disk)
    folders, images = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                try:
                    is_folder = entry.is_dir()
                except OSError:  # A symlink to itself.
                    is_folder = False
                if is_folder:
                    if not is_hidden(name):
                        folders.append(name)
                elif name[0] != "." and name.lower().endswith(EXTENSIONS):
                    images.append(name)
    except OSError as error:
        if os.path.basename(folder.rstrip("/")) != "lost+found":
            raise _unlistable(folder, error) from None
    return sorted(folders), sorted(images)


def walk(root: str, start: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each folder from `start` down, as a relative prefix, with its images. It follows links but skips loops."""
    pending: list[tuple[str, tuple[str, ...]]] = [(start, (filesystem.real(root),))]
    while pending:
        below, above = pending.pop()
        real = filesystem.real(os.path.join(root, below))
        if not below or not any(_contains(real, folder) for folder in above):
            folders, images = listing(real)
            yield below, images
            pending += [(f"{below}{name}/", (*above, real)) for name in folders]


def _contains(outer: str, inner: str) -> bool:
    return (inner + "/").startswith(outer.rstrip("/") + "/")


def _links_to_ancestor(root: str, name: str) -> bool:
    return _contains(filesystem.real(os.path.join(root, name)), root)
