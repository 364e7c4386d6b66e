"""A list of images or videos with their labels: CSV, TSV, JSON Lines, or `path label` lines."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from feedline.core import account, urls
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, quoted, shown
from feedline.core.files import Files
from feedline.core.texts import Texts
from feedline.formats import cells, media, records, tags
from feedline.formats.manifests import csv, doubts, labels, roles, roots, split_column, typed_columns, videos
from feedline.formats.manifests.labels import Label
from feedline.formats.manifests.roles import Roles
from feedline.formats.manifests.sheet import Sheet
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, text

ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".json", ".jsonl", ".ndjson")
OPTIONS = ("split", "root", "label", "types")
READS_URLS = True


def has_known_ending(path: str) -> bool:
    return urls.without_query(path).lower().endswith(ENDINGS) and filesystem.is_file(path)


def recognizes(path: str) -> bool:
    return has_known_ending(path) or (filesystem.is_file(path) and "\0" not in text.read(path, 4096))


def read(path: str, options: SourceOptions) -> Catalog:
    beside = filesystem.real(urls.folder_of(path))
    root = roots.resolved(options.root, beside) if options.root else beside
    content = text.read(path, encoding=options.encoding)
    return videos.read_as_either(lambda: _catalog(_sheet(path, content, root, options), root, options), options)


def _catalog(whole: Sheet, root: str, options: SourceOptions) -> Catalog:
    own = roles.of_sheet(whole, root, options)
    is_kept = split_column.chosen(whole.path, own.names, whole.texts, options.split)
    sheet = whole if is_kept is None else whole.kept(is_kept)
    columns = _images(sheet, own, root, is_given=bool(options.root))
    label = _label(whole, is_kept, own, options)
    for at, name in enumerate(own.names):
        if at == own.label:
            columns |= _label_columns(sheet, own, label)
        elif at not in own.images and (not name.startswith("column") or at in own.kinds or any(sheet.columns[at])):
            taken = ["index", "image", media.noun()] + ["label"] * (own.label is not None)
            new = f"source_{name}" if name in taken else name
            columns[new] = typed_columns.column(sheet, at, new, own.kinds.get(at), name)
    _review(sheet, own, columns, label, options)
    return dataclasses.replace(Catalog.of(columns), classes=label.classes if label else [])


def _sheet(path: str, content: str, root: str, options: SourceOptions) -> Sheet:
    name = urls.without_query(path).lower()
    start = content[:1000].lstrip()[:1]
    is_named_json = (start and name.endswith((".jsonl", ".ndjson"))) or (start == "[" and name.endswith(".json"))
    if is_named_json or records.is_json(content):
        values, lines = records.read(path, content)
        return Sheet(path, list(values), list(values.values()), np.array(lines))
    return csv.read(path, content, root, options.types)


def _images(sheet: Sheet, own: Roles, root: str, is_given: bool) -> dict[str, Column]:
    paths, columns = sheet.texts(own.images[0]), dict[str, Column]()
    if "" in paths:
        raise DataError(
            f"{sheet.where(paths.index(''))} names no {media.noun()} in {own.names[own.images[0]]!r}. Fill it in, or "
            "remove the row."
        )
    root = root if is_given else roots.implied(sheet.path, paths, root)
    for at in own.images:
        name = own.names[at]
        with media.reading(media.of_type(own.kinds.get(at))):
            files = roots.files(name, sheet.texts(at), root, sheet.where, is_given)
        # Hugging Face calls the column that it makes of `depth_file_name` just `depth`.
        aliases = (name.removesuffix("_file_name"),) if name.endswith("_file_name") else ()
        files = dataclasses.replace(files, aliases=aliases).holding(own.kinds.get(at, media.noun()))
        is_taken = name == "index" or (name == "label" and own.label is not None)
        columns[f"source_{name}" if is_taken else name] = files
    if media.has_extension(paths[0]) and not roots.names_an_image(paths[-1], root):
        account.doubt(
            f"{sheet.where(-1)} is taken as a sample, though {quoted(paths[-1])} is no {media.noun()}. If it is "
            "not one, remove it."
        )
    return columns


def _label(whole: Sheet, is_kept: NDArray[np.bool_] | None, own: Roles, options: SourceOptions) -> Label | None:
    """The labels of the kept rows, with the classes of all rows."""
    if (at := own.label) is None:
        return None
    kind, key = own.kinds.get(at), own.names[at]
    if kind == "tags":
        label = Label(*tags.multi_hot(key, list(whole.texts(at))))
    else:
        if is_kept is not None:  # A test split often has no labels.
            is_filled = np.array([cell.lower() not in ("", "na", *labels.GAPS) for cell in whole.texts(at)])
            if not is_filled[is_kept].any():
                account.note(f"The split {options.split!r} of {shown(whole.path)} has no labels.")
                return None
            if not (is_read := is_filled | is_kept).all():
                whole, is_kept = whole.kept(is_read), is_kept[is_read]
        label = labels.of_sheet(whole, at, kind, key, options.classes)
    return label if is_kept is None else Label(label.values[is_kept], label.classes)


def _label_columns(sheet: Sheet, own: Roles, label: Label | None) -> dict[str, Column]:
    """The label, and the column that it was made of, if that has another name."""
    if label is None or own.label is None:
        return {}
    columns: dict[str, Column] = {"label": label.values}
    if (name := own.names[own.label]) not in ("label", "index", "image", media.noun()):
        if label.values.ndim > 1 and label.classes:
            columns[name] = typed_columns.column(sheet, own.label, name, "text", name)
        elif label.classes:
            blocks = np.array_split(label.values, len(label.values) // 65_536 + 1)
            names = np.array(label.classes, object)
            columns[name] = Texts.of_any(name for block in blocks for name in names[block].tolist())
        else:
            columns[name] = label.values
    return columns


def _review(sheet: Sheet, own: Roles, columns: dict[str, Column], label: Label | None, options: SourceOptions) -> None:
    first = next(iter(columns.values()))
    if isinstance(first, Files) and (found := roots.where_else(first)):
        account.doubt(f"{shown(first.path(0))} and the other files of {shown(sheet.path)} do not exist. {found}")
    others = [at for at in range(len(own.names)) if at not in own.images]
    if label and own.label is not None:
        doubts.about_label(sheet.path, own.names[own.label], label, own.kinds.get(own.label), options)
    elif own.label is None:
        # Without `root`, a table with numbers is taken to have its targets in them, under their own names.
        has_numbers = any(isinstance(each, np.ndarray) for each in columns.values())
        if options.root or not has_numbers:
            untyped = {own.names[at]: sheet.texts(at) for at in others if at not in own.kinds}
            doubts.about_no_label(sheet.path, untyped, has_numbers)
    if not options.label:
        unnamed = 0 if sheet.header else sum(bool(cells.probes(sheet.columns[at], 1)) for at in others)
        doubts.about_repeats(sheet.path, sheet.texts(own.images[0]), own.names, label, unnamed)
