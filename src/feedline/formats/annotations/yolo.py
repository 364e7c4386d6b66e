"""YOLO: `images/x.jpg` with `labels/x.txt`, and perhaps a data.yaml. Coordinates are fractions of the upright image."""

import contextlib
import os

import numpy as np

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.formats.annotations import assembly, layouts, yolo_labels, yolo_layout, yolo_yaml
from feedline.formats.annotations.yolo_layout import Layout
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem

OPTIONS = ("split", "root")
READS_URLS = True


def recognizes(path: str) -> bool:
    if not filesystem.is_folder(path):
        return yolo_yaml.describes_a_dataset(path)
    return any(map(yolo_layout.has_label_files, [path, *layouts.usual_splits(path)]))


def read(path: str, options: SourceOptions) -> Catalog:
    layout, left_out = yolo_layout.of(path, options), assembly.LeftOut()
    absent = [name for name, places in layout.splits.items() if not places]
    names = layouts.chosen(path, list(layout.splits), options.split, absent)
    if not (images := _images(layout, names, options)):
        raise DataError(f"{shown(path)} has no images{' in that split' * bool(options.split)}. Check its folders.")
    files = yolo_layout.label_files(images, left_out)
    if not any(files):
        account.doubt(
            f"No image of {shown(path)} has a label file, so none has objects. The labels of {shown(images[0])} would "
            f"be in a .txt file of the same name, in labels/ beside images/. {layouts.AS_A_FOLDER}"
        )
    elif None in files:
        account.note(f"{files.count(None):,} images of {shown(path)} have no label file, and so no objects.")
    lines = yolo_labels.lines_of(files, options.encoding)
    values, masks = yolo_labels.objects(lines, layout.description.keypoints)
    labels = values["labels"]
    classes = _stated_classes(layout, images[0], options)
    if classes is None:
        last = max(int(labels.max(initial=-1)), _last_class(layout, layout.splits.keys() - names, options))
        classes = list(map(str, range(last + 1)))
    is_unknown = (labels < 0) | (labels >= len(classes))
    for at in np.flatnonzero(is_unknown).tolist():
        reason = f"has the class {labels[at]} in line {lines.line_numbers[at]}, and the last is {len(classes) - 1}"
        left_out.add("Objects of unknown classes", files[lines.rows[at]] or "", reason)
    left_out.report()
    columns = assembly.object_columns(len(images), np.where(is_unknown, -1, lines.rows), values, masks, "fractions")
    return Catalog({"image": layouts.files(layout.root, images), **columns}, classes)


def _images(layout: Layout, splits: list[str], options: SourceOptions) -> list[str]:
    """An image that is in several splits comes once. One that a list repeats, to weight it, stays repeated."""
    images: list[str] = []
    for name in splits:
        seen = set(images)
        for place in layout.splits[name]:
            images += [each for each in yolo_layout.images_of(place, layout.root, options.encoding) if each not in seen]
    return images


def _stated_classes(layout: Layout, image: str, options: SourceOptions) -> list[str] | None:
    labels = yolo_layout.label_folder(os.path.dirname(image))
    folders = [layout.root, os.path.join(layout.root, "labels"), labels]
    folders += [yolo_layout.label_folder(place) for places in layout.splits.values() for place in places]
    stated = layout.description.classes or yolo_yaml.listed_classes(folders, options.encoding)
    if stated and stated != list(map(str, range(len(stated)))):
        return stated
    # `classes=` renumbers classes that have names, and names those that have only numbers.
    return list(options.classes) if options.classes and not set(options.classes) & set(stated or "0") else stated


def _last_class(layout: Layout, splits: set[str], options: SourceOptions) -> int:
    last = -1
    for name in splits:
        with contextlib.suppress(DataError), account.kept_in(account.Account()):
            files = yolo_layout.label_files(_images(layout, [name], options), assembly.LeftOut())
            last = max(last, int(yolo_labels.lines_of(files, options.encoding).classes.max(initial=-1)))
    return last
