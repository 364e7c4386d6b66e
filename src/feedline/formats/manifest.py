"""A list of images with their labels: CSV, TSV, JSON Lines, or `path label` lines."""

import collections
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import account, urls
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, listed, quoted, shown
from feedline.core.files import has_image_extension
from feedline.core.texts import Texts
from feedline.formats import column_types, csv, headers, path_repair, records
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, text

ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".json", ".jsonl", ".ndjson")
READS_URLS = True
_PROBES = 32


def has_known_ending(path: str) -> bool:
    return urls.without_query(path).lower().endswith(ENDINGS) and filesystem.is_file(path)


def recognizes(path: str) -> bool:
    return has_known_ending(path) or (filesystem.is_file(path) and "\0" not in text.read(path, 4096))


def read(path: str, options: SourceOptions) -> Catalog:
    content, root = text.read(path), filesystem.real(urls.folder_of(path))
    if records.is_json(content) or (content.strip() and path.lower().endswith((".jsonl", ".ndjson"))):
        values, lines = records.read(path, content)
        sheet = csv.Grid(path, list(values), [], lines)
        names, columns = column_names(sheet), list(values.values())
        paths = {
            at: column_types.as_text(each)
            for at, each in enumerate(columns)
            if str in map(type, each[:_PROBES]) or headers.IMAGE_NAMES.fullmatch(names[at])
        }
    else:
        sheet = csv.read(path, content)
        names, columns = column_names(sheet), sheet.columns
        paths = dict(enumerate(columns))
    del content
    images = _image_columns(paths, names, root, path)
    if not images:
        raise DataError(f'{shown(path)} has no column of images among {listed(names)}. Name that column "path".')
    if sheet.header is None:
        others = [at for at in range(len(names)) if at not in images and any(columns[at])]
        names[images[0]] = "image"
        for at in [at for at in others if at > images[0]][:1] or others[-1:]:
            names[at] = "label"
    if not all(paths[images[0]]):
        raise DataError(
            f"{sheet.where(paths[images[0]].index(''))} names no image in {names[images[0]]!r}. Fill it in, or "
            "remove the row."
        )
    find = path_repair.by_url if urls.is_url(paths[images[0]][0]) else path_repair.files
    made: dict[str, Column] = {names[at]: find(names[at], paths[at], root, sheet.where) for at in images}
    if has_image_extension(paths[images[0]][0]) and not headers.names_an_image(last := paths[images[0]][-1], root):
        account.doubt(
            f"{sheet.where(-1)} is taken as a sample, though {quoted(last)} is no image. If it is a total, remove it."
        )
    label = next((name for name in headers.LABEL_NAMES if name in names and name not in made), None)
    for at, name in enumerate(names):
        if at not in images and (any(columns[at]) or not name.startswith("column")):
            name = "label" if name == label else f"source_{name}" if name in ("index", "image") else name
            made[name] = _column(name, columns[at], sheet)
            if name == "label" and label:
                made[label] = made[name]
    return Catalog.of(made)


def column_names(sheet: csv.Grid) -> list[str]:
    """The columns' names in lower case. An unnamed column is named by its position, as in "column2"."""
    given = sheet.header or [""] * len(sheet.columns)
    names = [" ".join(name.lstrip("# ").lower().split()) or f"column{at + 1}" for at, name in enumerate(given)]
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise DataError(f"{shown(sheet.path)} has two columns named {twice[0]!r} in its header. Rename one.")
    return names


def _image_columns(columns: dict[int, list[str]], names: list[str], root: str, path: str) -> list[int]:
    """The indexes of the image columns, the default first. Files that exist rank highest, then a name like "path"."""
    ranked = []
    for at, column in columns.items():
        probes = list(filter(None, column[:: len(column) // _PROBES + 1])) or list(filter(None, column))[:_PROBES]
        is_named = bool(headers.IMAGE_NAMES.fullmatch(names[at]))
        has_extensions = 2 * sum(map(has_image_extension, probes)) > len(probes)
        exists = any(headers.names_an_image(probe, root) and "://" not in probe for probe in probes)
        if has_extensions:
            ranked.append((not exists, False, not is_named, at))
        elif probes and (is_named or (exists and names[at] not in headers.LABEL_NAMES)):
            ranked.append((not (exists and is_named), True, not is_named and names[at] not in ("id", "column1"), at))
    ranked.sort()
    if len(ranked) > 1 and ranked[0][1] and ranked[0][:3] == ranked[1][:3]:
        rivals = listed([repr(names[at]) for *_, at in ranked[:2]])
        raise DataError(f'In {shown(path)}, both {rivals} could name the images. Call that column "path".')
    # Beside a column of paths, one of bare numbers is an id, even if files happen to have those names.
    return [at for place, (_, is_bare, _, at) in enumerate(ranked) if not (place and is_bare)]


def _column(name: str, values: Sequence[Any], sheet: csv.Grid) -> Column:
    if sheet.columns:
        doubtful = dict.fromkeys(values if name == "label" and sheet.separator in ", " else ())
        if several := next((each for each in doubtful if "," in each and column_types.NUMBER.fullmatch(each)), None):
            raise DataError(
                f"{sheet.where(values.index(several))}: the label {several!r} could be one number or two. "
                "Write a decimal point, or give several labels as lists in JSON Lines."
            )
        column = column_types.column(name, values, sheet.where, sheet.commas)
    else:
        column = column_types.from_json(name, list(values), sheet.where)
    if name != "label":
        return column
    if isinstance(column, np.ndarray):  # Spreadsheets and pandas write whole numbers as 1.0.
        is_whole = column.ndim == 1 and np.isfinite(column).all() and not (column % 1).any()
        return column.astype(np.int64) if is_whole else column
    labels = column.tolist()
    if "" in labels:
        raise DataError(f"{sheet.where(labels.index(''))}: 'label' is empty. Fill it in, or remove the row.")
    if gaps := [label for label in dict.fromkeys(labels) if label.lower() in ("#n/a", "n/a", "null", "nan")]:
        account.doubt(f"{sheet.where(labels.index(gaps[0]))}: the label {gaps[0]!r} is taken as a class of its own.")
    composed = {label: unicodedata.normalize("NFC", label) for label in dict.fromkeys(labels)}
    spellings: dict[str, str] = {}
    for written, label in composed.items():
        if (
            first := spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().strip(".,;"), label)
        ) != label:
            account.doubt(
                f"{sheet.where(labels.index(written))}: the label {label!r} is taken as another class than {first!r}."
            )
            break
    return Texts.of([list(map(composed.__getitem__, labels))])
