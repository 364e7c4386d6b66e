"""COCO: `annotations/instances_SPLIT.json` beside `SPLIT/`, Roboflow's `SPLIT/_annotations.coco.json`, or one file."""

import contextlib
import dataclasses
import json
import os
import re

import numpy as np
from numpy.typing import NDArray

from feedline.core import account, urls
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, FeedlineError, shown
from feedline.core.texts import Texts
from feedline.formats import joining, walking
from feedline.formats.annotations import assembly, coco_file, layouts, orientation
from feedline.formats.annotations.coco_file import Id
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, text

OPTIONS = ("split", "root")
READS_URLS = True
_ROBOFLOW = "_annotations.coco.json"
_KINDS = ("instances_", "person_keypoints_")
_PEEK_BYTES, _REMOTE_PEEK_BYTES = 1 << 16, 1 << 12
_A_SECTION = re.compile(r'"(images|categories|licenses)"\s*:\s*\[\s*\{|"annotations"\s*:\s*\[.*?"image_id"', re.DOTALL)
_A_RESULT = [
    re.compile(rf'"({keys})"\s*:') for keys in ("image_id", "category_id", "score", "bbox|segmentation|keypoints")
]


def recognizes(path: str) -> bool:
    if not filesystem.is_folder(path):
        return _is_coco(path, or_results=True)
    folders = [path, *layouts.usual_splits(path)]
    if any(filesystem.is_file(os.path.join(folder, _ROBOFLOW)) for folder in folders):
        return True
    own = layouts.subfolder(path, "annotations")
    return bool(own and _files_in(own)) and not any(map(_has_class_folders, folders[1:]))


def _has_class_folders(split: str) -> bool:
    """Sets for classification, such as iNaturalist, have a JSON file like COCO's too."""
    names = walking.entries(split, 16)
    return sum(filesystem.is_folder(os.path.join(split, name)) for name in names) > 1 and "images" not in names


def _is_coco(path: str, or_results: bool = False) -> bool:
    """Judges by the file's start. JSON Lines may have the same keys, but have a short first value and more after it."""
    if not (urls.without_query(path).lower().endswith(".json") and filesystem.is_file(path)):
        return False
    start = text.read(path, _REMOTE_PEEK_BYTES if urls.is_url(path) else _PEEK_BYTES).strip()
    if start.startswith("["):
        return or_results and all(key.search(start) for key in _A_RESULT) and '"file_name"' not in start
    try:
        first, end = json.JSONDecoder().raw_decode(start)
    except (ValueError, RecursionError):
        return start.startswith("{") and bool(_A_SECTION.search(start))
    is_whole = isinstance(first, dict) and end == len(start) and isinstance(first.get("images"), list)
    return is_whole and ("annotations" in first or "categories" in first)


def _files_in(folder: str) -> dict[str, str]:
    """A folder's COCO files by their splits. The original has several kinds for a split, and instances go first."""
    found = walking.listing(folder)
    names = sorted(name for name in found.others + found.broken_links if name.lower().endswith(".json"))
    for kind in _KINDS:
        if own := [name for name in names if name.startswith(kind)]:
            return {name[len(kind) : -len(".json")]: os.path.join(folder, name) for name in own}
    if len(names) > 64:  # There is one for each image, in some other format.
        return {}
    paths = {name[: -len(".json")]: os.path.join(folder, name) for name in names if not name.startswith("captions_")}
    return {name: path for name, path in paths.items() if _is_coco(path)}


def _files_of(path: str) -> dict[str, str]:
    """The source's files by their splits."""
    if not filesystem.is_folder(path):
        name = os.path.basename(urls.without_query(path))
        return {os.path.basename(os.path.dirname(path)) if name == _ROBOFLOW else name.rpartition(".")[0]: path}
    if filesystem.is_file(own := os.path.join(path, _ROBOFLOW)):
        return _files_of(own)
    exported = {name: os.path.join(folder, _ROBOFLOW) for name, folder in layouts.split_folders(path).items()}
    found = {name: file for name, file in exported.items() if filesystem.is_file(file)}
    found = found or _files_in(layouts.subfolder(path, "annotations") or path)
    for name, folder in () if found else layouts.split_folders(path).items():
        if len(inside := _files_in(layouts.subfolder(folder, "annotations") or folder)) == 1:
            found[name] = next(iter(inside.values()))
    if not found:
        raise DataError(
            f"{shown(path)} has no COCO file, such as annotations/instances_train.json or train/{_ROBOFLOW}. Load the "
            "JSON file itself, or leave format out."
        )
    return found


def read(path: str, options: SourceOptions) -> Catalog:
    files, left_out = _files_of(layouts.absolute(path)), assembly.LeftOut()
    catalogs, categories, lost = dict[str, Catalog](), dict[str, dict[Id, str]](), list[str]()
    for name in layouts.chosen(path, list(files), options.split) if options.split else files:
        content = coco_file.read(files[name], options.encoding, left_out)
        catalogs[name], is_found = _catalog(files[name], name, content, options.root)
        categories[name] = content.categories
        lost += [name] * (not is_found)
        del content
    for name in files.keys() - catalogs.keys():
        with contextlib.suppress(FeedlineError):  # A split that is not asked for may be an unfinished download.
            categories[name] = coco_file.categories_of(files[name], options.encoding)
    if len(lost) == len(catalogs):
        account.doubt(
            f"The images of {shown(files[lost[0]])}, such as {shown(catalogs[lost[0]].first.path(0))}, do not exist. "
            "Pass root= the folder that holds them."
        )
    names = layouts.chosen(path, list(catalogs), None, lost if len(lost) < len(catalogs) else ())
    left_out.report()
    classes, labels = _classes({name: categories[name] for name in files if name in categories})
    parts = [_relabelled(catalogs[name], labels[name], classes) for name in names]
    return orientation.settled(joining.joined(parts, [files[name] for name in names]))


def _classes(categories: dict[str, dict[Id, str]]) -> tuple[list[str], dict[str, list[int]]]:
    """Returns the classes of all splits, and for each split the label of each of its categories."""
    merged = {key: name for own in categories.values() for key, name in own.items()}
    if all(merged[key] == name for own in categories.values() for key, name in own.items()):
        merged = assembly.distinct(coco_file.by_id(merged))
        classes, named = (
            list(merged.values()),
            {split: [merged[key] for key in own] for split, own in categories.items()},
        )
    else:  # The splits were exported separately, so only the names agree.
        named = {split: list(assembly.distinct(own).values()) for split, own in categories.items()}
        classes = sorted({name for own in named.values() for name in own})
    label_of = {name: label for label, name in enumerate(classes)}
    return classes, {split: [label_of[name] for name in own] for split, own in named.items()}


def _relabelled(catalog: Catalog, labels: list[int], classes: list[str]) -> Catalog:
    own = catalog.object_labels
    assert own is not None
    column = dataclasses.replace(own, values=np.array(labels, np.int64)[own.values])
    return Catalog(catalog.columns | {"labels": column}, classes)


def _catalog(path: str, split: str, content: coco_file.Content, root: str | None) -> tuple[Catalog, bool]:
    """Returns the file's catalog, and whether its images were found."""
    images, values = content.images, dict(content.values)
    if not images:
        raise DataError(f"{shown(path)} lists no images. Export it again, or load another split.")
    account.found(len(images))
    names = [image.file_name.replace("\\", "/") for image in images]
    folders = _image_folders(path, split, root and layouts.absolute(root))
    start = layouts.starting_point(names, folders)
    folder, dropped = start or (folders[0], 0)
    if (ids := _whole_numbers(list(content.categories))) is not None and len(ids):
        values["category_id"] = ids[values["labels"]]
    image_ids = _whole_numbers([image.id for image in images])
    columns: dict[str, Column] = {
        "image": layouts.files(folder, layouts.shortened(names, dropped)),
        **assembly.object_columns(len(images), content.rows, values, content.masks, "stored"),
        "image_id": Texts.of_any(str(image.id) for image in images) if image_ids is None else image_ids,
        "width": np.array([image.width or 0 for image in images], np.int64),
        "height": np.array([image.height or 0 for image in images], np.int64),
    }
    return Catalog.of(columns), bool(start)


def _whole_numbers(ids: list[Id]) -> NDArray[np.int64] | None:
    """Returns None if some id is a text that is not just a number in quotes."""
    if all(isinstance(each, int) or re.fullmatch("0|[1-9][0-9]{0,17}", each) for each in ids):
        return np.array(list(map(int, ids)), np.int64)
    return None


def _image_folders(path: str, split: str, root: str | None) -> list[str]:
    """Where a file's images may be, the likeliest first."""
    beside = urls.folder_of(path).rstrip("/") or "/"
    if os.path.basename(path) == _ROBOFLOW and not root:
        return [beside]
    words = split.split("_")
    parts = ["_".join(words[at:]) for at in range(len(words))]  # "instances_val2017" has its images in "val2017".
    below = [*parts, *(f"images/{part}" for part in parts), *(f"{part}/images" for part in parts), "images", "data"]
    is_apart = os.path.basename(beside).lower().startswith("ann")
    tops = [root] if root else [os.path.dirname(beside), beside] if is_apart else [beside, os.path.dirname(beside)]
    folders = [os.path.join(top, name) for top in tops for name in (*below[:-2], "", *below[-2:])]
    existing = [folder.rstrip("/") or "/" for folder in folders if filesystem.is_folder(folder)]
    return existing or [tops[0]]
