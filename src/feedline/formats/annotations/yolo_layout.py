"""Where a YOLO dataset's images and label files are."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from feedline.core.errors import DataError, shown
from feedline.core.files import can_be_a_name
from feedline.formats import splits, strays, walking
from feedline.formats.annotations import assembly, layouts, yolo_yaml
from feedline.formats.annotations.yolo_yaml import Description
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, text

_IMAGES = re.compile(r"(.*/)([Ii])mages(/.*|)", re.DOTALL)


class Layout(NamedTuple):
    root: str
    description: Description
    splits: dict[str, list[str]]
    """Each split's folders and lists of images. It has none if they are absent. The only split may have no name."""


def has_label_files(folder: str) -> bool:
    """Whether the folder has images/, and text files in labels/ or a folder below it."""
    if not (layouts.subfolder(folder, "images") and (labels := layouts.subfolder(folder, "labels"))):
        return False
    listings = itertools.islice(walking.walk(labels), 8)
    return any(name.lower().endswith(".txt") for _, found in listings for name in found.others)


def of(path: str, options: SourceOptions) -> Layout:
    path = layouts.absolute(path)
    is_a_file = not filesystem.is_folder(path)
    folder = os.path.dirname(path) if is_a_file else path
    if is_a_file and path.lower().endswith(".txt"):
        return Layout(folder, _described_above(folder, options), {"": [path]})
    if not (own := path if is_a_file else yolo_yaml.beside(folder)):
        root = layouts.absolute(options.root) if options.root else folder
        return Layout(root, _described_above(root, options), _by_folders(root))
    description = yolo_yaml.read(own, options.encoding)
    stated, written = description.root, description.splits or {}
    tops = [os.path.join(folder, stated), folder, os.path.join(os.path.dirname(folder), stated)]
    tops += [os.path.join(folder, below, os.path.basename(stated.rstrip("/"))) for below in ("", "datasets")]
    for root in map(layouts.absolute, [options.root] if options.root else tops):
        found = {name: [_located(root, each) for each in entries] for name, entries in written.items()}
        if any(map(any, found.values())):
            for name, places in found.items():
                if any(places) and not all(places):
                    raise DataError(
                        f"{shown(own)} has {shown(written[name][places.index('')])} in {name}, which does not exist. "
                        "Correct or remove it."
                    )
            return Layout(root, description, {name: list(filter(None, places)) for name, places in found.items()})
        if not written and filesystem.is_folder(root):
            return Layout(root, description, _by_folders(root))
    example = next(itertools.chain(*written.values()), stated)
    raise DataError(
        f"The images that {shown(own)} names, such as {shown(example)}, do not exist. Correct its paths, or pass root= "
        "the folder in which they start."
    )


def _described_above(folder: str, options: SourceOptions) -> Description:
    """One split's folder takes its classes from the whole dataset's data.yaml."""
    while True:
        if filesystem.is_file(path := os.path.join(folder, "data.yaml")):
            return yolo_yaml.read(path, options.encoding)
        name = os.path.basename(folder)
        if not (name.lower() == "images" or splits.is_named_as_a_part(name)):
            return Description()
        folder = os.path.dirname(folder)


def _located(root: str, entry: str) -> str:
    """Returns "" if it is absent. Roboflow starts with a wrong "../", and Colab with the folders of another machine."""
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    tries = ["/".join(parts), entry] if entry.startswith("../") else [entry]
    if re.match(r"/|\.\./|[A-Za-z]:", entry):
        # A bare "images" may be another split's folder.
        tries += [rest for at in range(1, len(parts)) if (rest := "/".join(parts[at:])).lower() != "images"]
    return next(filter(filesystem.exists, (layouts.absolute(os.path.join(root, each)) for each in tries)), "")


def _by_folders(root: str) -> dict[str, list[str]]:
    if images := layouts.subfolder(root, "images"):
        found = walking.listing(images, layouts.IMAGE_EXTENSIONS)
        if found.images or not (found.folders and splits.are_parts(found.folders)):
            lists = {name: os.path.join(root, f"{name}.txt") for name in layouts.USUAL_SPLITS}
            return {name: [path] for name, path in lists.items() if filesystem.is_file(path)} or {"": [images]}
        return {name: [os.path.join(images, name)] for name in found.folders}
    named = layouts.split_folders(root)
    return {name: [layouts.subfolder(each, "images") or each] for name, each in named.items()} or {"": [root]}


def images_of(place: str, root: str, encoding: str | None) -> list[str]:
    """The paths of the images in a folder, or in a text file that lists them."""
    if filesystem.is_folder(place):
        return [f"{place}/{name}" for name in layouts.images_in(place)]
    names = []
    for number, line in enumerate(text.read(place, encoding=encoding).split("\n"), 1):
        if name := line.strip().replace("\\", "/").removeprefix("./"):
            if not (can_be_a_name(name) and name.lower().endswith(layouts.IMAGE_EXTENSIONS)):
                raise DataError(f"{shown(place)}, line {number} is not the path of an image. Correct or remove it.")
            names.append(name)
    if not names:
        return []
    beside = os.path.dirname(place)
    if not (start := layouts.starting_point(names, [beside, root, os.path.dirname(beside)])):
        raise DataError(
            f"The images that {shown(place)} lists, such as {shown(names[0])}, do not exist. Correct its paths, or "
            "pass root= the folder in which they start."
        )
    return [layouts.absolute(os.path.join(start[0], name)) for name in layouts.shortened(names, start[1])]


def label_folder(images: str) -> str:
    """The folder with "labels" in place of the last "images", as in Ultralytics, or else the same, as in Darknet."""
    if found := _IMAGES.fullmatch(images):
        for name in ("labels", "Labels"):
            if filesystem.is_folder(folder := f"{found[1]}{name}{found[3]}"):
                return folder
    return images


def label_files(images: list[str], left_out: assembly.LeftOut) -> list[str | None]:
    """Each image's label file, or None. The label files of those folders that have no image are reported."""
    known: dict[str, dict[str, str]] = {}

    def files() -> Iterator[str | None]:
        for image in images:
            folder, _, name = image.rpartition("/")
            if folder not in known:
                known[folder] = _label_files_for(folder, left_out)
            yield known[folder].get(name.rpartition(".")[0])

    return list(files())


def _label_files_for(images: str, left_out: assembly.LeftOut) -> dict[str, str]:
    if not filesystem.is_folder(folder := label_folder(images)):
        return {}
    found = walking.listing(folder)
    files = {name[:-4]: f"{folder}/{name}" for name in found.others + found.broken_links if name[-4:].lower() == ".txt"}
    pictures = walking.listing(images, layouts.IMAGE_EXTENSIONS).images if filesystem.is_folder(images) else []
    for stem in sorted(files.keys() - {name.rpartition(".")[0] for name in pictures}):
        if not (strays.lists_no_samples(f"{stem}.txt") or stem.lower() in splits.SPLIT_NAMES):
            left_out.add("Label files with no image", files[stem], "has no image")
    return files
