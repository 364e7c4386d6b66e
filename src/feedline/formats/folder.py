"""A folder of images or videos. Classes, labels and order are those of torchvision's `ImageFolder`."""

from collections.abc import Iterator

import numpy as np

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.files import EXTENSIONS
from feedline.core.texts import Texts
from feedline.formats import class_folders, media, walking
from feedline.formats.leftovers import Leftovers
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem

READS_URLS = True


class NoImages(DataError):
    def __init__(self, text: str, leftovers: Leftovers) -> None:
        super().__init__(text)
        self.leftovers = leftovers


def recognizes(path: str) -> bool:
    return filesystem.is_folder(path)


def has_classes(path: str) -> bool:
    """Whether the folder has several subfolders, and they are not images and their masks."""
    names = walking.listing(path).folders
    return len(names) > 1 and not class_folders.images_and_masks(names)


def read(path: str, options: SourceOptions, extensions: walking.Extensions = EXTENSIONS) -> Catalog:
    root = filesystem.real(path)
    top, leftovers = walking.listing(root, extensions), Leftovers(path)
    leftovers.add("", top)
    classes = [name for name in top.folders if not walking.links_to_ancestor(root, name)]
    medium = media.current()
    counts, is_stated = [0] * len(classes), options.format == medium.format

    def groups() -> Iterator[list[str]]:
        for label, name in enumerate(classes):
            folders = []
            for below, found in walking.walk(root, name + "/", extensions):
                leftovers.add(below, found)
                folders.append((below.rstrip("/"), found.images))
                counts[label] += len(found.images)
                account.found(len(found.images))
            for below, images in sorted(folders):
                yield [f"{below}/{image}" for image in images]

    if len(names := Texts.of(groups())):
        classes = list(map(urls.name_on_disk, classes)) if urls.is_web(root) else classes
        leftovers.report(names, sum(map(bool, counts)) > 1, is_stated)
        if top.images:
            account.doubt(
                f"{len(top.images):,} {medium.noun}s such as {shown(top.images[0])} lie in {shown(path)} itself, "
                f"beside its class folders, and are left out. To load every {medium.noun} with no labels, use "
                f'"{shown(path)}/**".'
            )
        if not (options.classes or is_stated):
            class_folders.report(path, dict(zip(classes, counts, strict=True)), leftovers.pair_of_folders)
        labels = np.repeat(np.arange(len(classes), dtype=np.int64), counts)
        return Catalog(medium.catalog(root, names).columns | {"label": labels}, classes)
    if not top.images:
        looked_for = f"Feedline looks in it and its subfolders for {', '.join(extensions)}."
        raise NoImages(
            f"{shown(path)} holds no {medium.noun}s. {looked_for}",
            leftovers,
        )
    account.found(len(top.images))
    leftovers.report(names := Texts.of([top.images]), False, is_stated)
    return medium.catalog(root, names)
