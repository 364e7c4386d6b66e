"""Pascal VOC: `JPEGImages/`, an XML file for each image in `Annotations/`, and the splits in `ImageSets/`."""

import contextlib
import os
import re
import unicodedata
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, quoted, shown
from feedline.core.files import has_image_extension
from feedline.core.texts import Texts
from feedline.formats import splits, walking
from feedline.formats.annotations import assembly, layouts, orientation
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, text

OPTIONS = ("split", "root")
READS_URLS = True
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"1": 1, "true": 1, "0": 0, "false": 0, "": 0, "unspecified": 0}


class _Object(NamedTuple):
    name: str
    box: list[float]
    difficult: int


class _Record(NamedTuple):
    file_name: str
    width: int
    height: int
    objects: list[_Object]


def recognizes(path: str) -> bool:
    if not (filesystem.is_folder(path) and (own := layouts.subfolder(path, "annotations"))):
        return False
    has_images = layouts.subfolder(path, "JPEGImages", "images")
    some = [name for name in walking.entries(own, 64) if name.lower().endswith(".xml")] if has_images else []
    files = filter(filesystem.is_file, (os.path.join(own, name) for name in some[:4]))
    return any(re.search(r"<annotation[\s>]|git-lfs", text.read(file, 4096)) for file in files)


def read(path: str, options: SourceOptions) -> Catalog:
    top = _top(layouts.absolute(path))
    root = layouts.absolute(options.root) if options.root else top
    folder = layouts.subfolder(root, "JPEGImages", "images") or root
    if not (files := _xml_files(layouts.subfolder(top, "annotations") or top)):
        raise DataError(f"{shown(path)} has no XML files, in Annotations/ or beside its images. Leave format out.")
    stems = _stems(path, top, list(files), options)
    # Classes are numbered over all splits, and only these files name them.
    parsed = filesystem.each(lambda file: _record(file, options.encoding), list(files.values()))
    records = dict(zip(files, parsed, strict=True))
    classes = sorted({each.name for record in parsed for each in record.objects})
    images, left_out = _images(folder, records), assembly.LeftOut()
    for stem in (each for each in stems if each not in images):
        if stem not in files:
            raise DataError(f"A split of {shown(path)} lists {quoted(stem)}, which has no image. Correct its list.")
        left_out.add("Label files with no image", files[stem], "has no image")
    if not (kept := [stem for stem in stems if stem in images]):
        raise DataError(f"No XML file of {shown(path)} has an image in {shown(folder)}. Pass root= their folder.")
    left_out.report()
    if bare := [images[stem] for stem in kept if stem not in files]:
        account.doubt(
            f"{len(bare):,} images of {shown(path)}, such as {shown(bare[0])}, have no XML file, so they have no "
            "objects. Add those files, unless it is a test set."
        )
    if unused := sorted({*images.values()} - {images.get(stem) for stem in (*files, *kept)}):
        account.note(f"{len(unused):,} images, such as {shown(unused[0])}, have no XML file, and are left out.")
    account.found(len(kept))
    columns = _columns([records.get(stem, _Record("", 0, 0, [])) for stem in kept], classes)
    columns = {"image": layouts.files(folder, map(images.__getitem__, kept)), **columns}
    return orientation.settled(Catalog(columns | {"image_id": Texts.of_any(kept)}, classes))


def _xml_files(folder: str) -> dict[str, str]:
    """The files by their stems, which are their relative paths without the extension."""
    names = (below + name for below, found in walking.walk(folder) for name in found.others + found.broken_links)
    return {name[:-4]: f"{folder}/{name}" for name in sorted(names) if name.lower().endswith(".xml")}


def _images(folder: str, records: dict[str, _Record]) -> dict[str, str]:
    """Each stem's image. Files are often renamed without their <filename>, so the same stem counts for more."""
    names = layouts.images_in(folder)
    images, known = {name.rpartition(".")[0]: name for name in names}, set(names)
    for stem, record in records.items():
        if (stated := os.path.join(os.path.dirname(stem), record.file_name)) in known:
            own = stated.rpartition(".")[0]
            if own == stem or (stem not in images and own not in records):
                images[stem] = stated
    return images


def _top(folder: str) -> str:
    """Goes down from the archive's folder, or from VOCdevkit/, to the only year in it."""
    if not filesystem.is_folder(folder):
        raise DataError(f"{shown(folder)} is a file, and VOC is a folder. Load the folder that holds Annotations/.")
    inside = [] if layouts.subfolder(folder, "annotations") else walking.listing(folder).folders
    if len(years := [name for name in inside if name.startswith("VOC")]) > 1:
        raise DataError(
            f"{shown(folder)} holds several datasets, such as {shown(years[0])}. Load one, or a list of them."
        )
    return _top(os.path.join(folder, years[0])) if years else folder


def _stems(source: str, top: str, stems: list[str], options: SourceOptions) -> list[str]:
    """The images to read, as paths without extensions."""
    sets = layouts.subfolder(top, "ImageSets")
    folder = sets and (layouts.subfolder(sets, "main") or sets)
    names = sorted(name[:-4] for name in walking.listing(folder).others if name.endswith(".txt")) if folder else []
    names = [name for name in names if name == options.split or "_" not in name]  # The others are like cat_train.txt.
    if not (folder and names):
        parts = list(dict.fromkeys(stem.rpartition("/")[0].partition("/")[0] for stem in stems))
        are_parts = all(map(splits.is_named_as_a_part, parts))
        picked = layouts.chosen(source, parts if are_parts else [""], options.split)
        return [stem for stem in stems if stem.partition("/")[0] in picked] if are_parts else stems
    picked = layouts.chosen(source, names, options.split)
    if not options.split:
        return stems
    known, found = set(stems), []
    for line in filter(
        None, map(str.strip, text.read(f"{folder}/{picked[0]}.txt", encoding=options.encoding).split("\n"))
    ):
        # A class's own list marks each image with 1 if it shows the class, 0 if barely, and -1 if not.
        marked = None if line in known else re.fullmatch(r"(.*?)\s+(-1|0|1)", line)
        stem = marked[1] if marked else line
        if not (marked and marked[2] == "-1"):
            found.append(stem.rpartition(".")[0] if stem not in known and has_image_extension(stem) else stem)
    return found


def _record(path: str, encoding: str | None) -> _Record:
    try:
        whole = ElementTree.fromstring(text.read(path, encoding=encoding).lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise DataError(f"{shown(path)} is not valid XML ({error}). Correct or remove it.") from None
    if whole.tag != "annotation":
        raise DataError(f"{shown(path)} is no VOC file, since it does not start with <annotation>. Remove it.")
    objects, where = [], "<size>"
    try:
        width, height = (int(_number(whole, f"size/{side}", "0")) for side in ("width", "height"))
        for number, each in enumerate(whole.findall("object"), 1):
            where = f"object {number}"
            if not (name := unicodedata.normalize("NFC", each.findtext("name", "").strip())):
                raise ValueError("it has no <name>")
            if (difficult := _FLAGS.get(each.findtext("difficult", "").strip().lower())) is None:
                raise ValueError("its <difficult> is neither 0 nor 1")
            objects.append(_Object(name, [_number(each, f"bndbox/{side}") for side in _SIDES], difficult))
    except ValueError as error:
        raise DataError(f"{shown(path)}, {where} is malformed: {error}. Correct or remove it.") from None
    return _Record(re.split(r"[/\\]", whole.findtext("filename", "").strip())[-1], width, height, objects)


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    cell = element.findtext(path, "").strip() or default
    with contextlib.suppress(ValueError):
        if abs(value := float(cell)) < 2**31:
            return value
    raise ValueError(f"its {path} is {quoted(cell) if cell else 'missing'}, and must be a number")


def _columns(records: list[_Record], classes: list[str]) -> dict[str, Column]:
    objects = [each for record in records for each in record.objects]
    label_of = {name: label for label, name in enumerate(classes)}
    boxes = np.array([each.box for each in objects], np.float64).reshape(-1, 4)
    # Pixels are counted from 1, and both ends are inside. Some tools write 0 for the edge all the same.
    boxes[:, :2] -= boxes[:, :2].clip(0, 1)
    values: dict[str, NDArray[Any]] = {
        "boxes": boxes.astype(np.float32),
        "labels": np.array([label_of[each.name] for each in objects], np.int64),
        "difficult": np.array([each.difficult for each in objects], np.int64),
    }
    rows = np.arange(len(records)).repeat([len(record.objects) for record in records])
    return assembly.object_columns(len(records), rows, values, None, "stored") | {
        "width": np.array([record.width for record in records], np.int64),
        "height": np.array([record.height for record in records], np.int64),
    }
