"""Paired folders, such as `images/x.jpg` with `masks/x.png`. They are read only with `format="masks"`."""

import os
import re

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, listed, shown
from feedline.formats import class_folders, splits, walking
from feedline.formats.annotations import assembly, layouts
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem

OPTIONS = ("split",)
READS_URLS = True
_SUFFIX = re.compile(r"[ _.-](mask|seg|segmentation|gt|label|anno|annotation|m|L)$", re.IGNORECASE)


def recognizes(path: str) -> bool:
    """The first release reads such a folder as two classes, which it may be."""
    return False


def read(path: str, options: SourceOptions) -> Catalog:
    root, left_out = layouts.absolute(path), assembly.LeftOut()
    if not (filesystem.is_folder(root) and (folders := _folders(root))):
        raise DataError(
            f"{shown(path)} has no folders named like images/ and masks/, in itself or in its splits. For other "
            'layouts, load {"image": paths, "mask": paths} with types={"mask": "mask"}.'
        )
    pairs = [
        pair for name in layouts.chosen(path, list(folders), options.split) for pair in _pairs(*folders[name], left_out)
    ]
    if not pairs:
        raise DataError(f"{shown(path)} has no images{' in that split' * bool(options.split)}. Check its folders.")
    left_out.report()
    account.found(len(pairs))
    images, masks = (layouts.files(root, paths) for paths in zip(*pairs, strict=True))
    return Catalog({"image": images, "mask": masks.holding("mask")})


def _pair_in(folder: str) -> tuple[str, str] | None:
    names = walking.listing(folder).folders
    pair = class_folders.images_and_masks([name for name in names if name != "SegmentationObject"])
    return pair and (os.path.join(folder, pair[0]), os.path.join(folder, pair[1]))


def _folders(root: str) -> dict[str, tuple[str, str]]:
    """Each split's folders of images and of masks."""
    if pair := _pair_in(root):
        inside = walking.listing(pair[0], layouts.IMAGE_EXTENSIONS)
        if inside.images or not (inside.folders and splits.are_parts(inside.folders)):
            return {"": pair}
        both = {name: (os.path.join(pair[0], name), os.path.join(pair[1], name)) for name in inside.folders}
        return {name: own for name, own in both.items() if filesystem.is_folder(own[1])}
    return {name: pair for name, folder in layouts.split_folders(root).items() if (pair := _pair_in(folder))}


def _pairs(images: str, masks: str, left_out: assembly.LeftOut) -> list[tuple[str, str]]:
    """A mask has its image's path, with any extension, and perhaps a suffix such as "_mask"."""
    names, by_stem = layouts.images_in(images), dict[str, list[str]]()
    stems = {name.rpartition(".")[0] for name in names}
    for name in layouts.images_in(masks):
        stem = name.rpartition(".")[0]
        if own := next(
            (each for each in (stem, _SUFFIX.sub("", stem), stem.rpartition(".")[0]) if each in stems), None
        ):
            by_stem.setdefault(own, []).append(name)
        else:
            left_out.add("Masks with no image", f"{masks}/{name}", "has no image")
    pairs = []
    for name in names:
        if len(found := by_stem.get(name.rpartition(".")[0], [])) != 1:
            problem = f"several masks, {listed(found, 3)}," if found else "no mask of the same name"
            raise DataError(f"{shown(f'{images}/{name}')} has {problem} in {shown(masks)}. Give it one, or remove it.")
        pairs.append((f"{images}/{name}", f"{masks}/{found[0]}"))
    return pairs
