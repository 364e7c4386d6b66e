"""Telling a file's titles, its header and its first row of data apart."""

import re
from collections.abc import Callable, Collection

from feedline.core import account
from feedline.core.errors import shown
from feedline.formats import column_types, media
from feedline.formats.manifests.sheet import tidy

LABEL_NAMES = ("label", "labels", "class", "class_name", "class name", "category", "target")
_LIKE_A_PATH = re.compile(r"\\|\w\.(?!csv|tsv|txt|xls)[a-z]{3,4}$", re.IGNORECASE)
CAPTION_NAMES = re.compile(r"(.*[ _-])?(caption|text|prompt|description|sentence|title|comment|note|alt|question)s?\d*")
ID_NAMES = re.compile(r"(?!.*(?:class|label|categor|target))(id|id[ _-]\w+|\w+[ _-]id|g?uu?id|column1)")
Exists = Callable[[str], bool]


def is_named_as_paths(cell: str, named: Collection[str]) -> bool:
    return bool(media.current().column_names.fullmatch(name := tidy(cell))) or name in named


def find(
    path: str, lines: list[tuple[int, list[str]]], exists: Exists, named: Collection[str], needs_a_known_name: bool
) -> tuple[list[str] | None, int | None]:
    """Returns the header or None, and the number of rows before the data, which is None if no row names an image.

    `named` has the columns that the user has declared to be paths.
    """
    rows = [row for _, row in lines]
    data = next((at for at, row in enumerate(rows) if any(map(media.has_extension, row))), None)
    least = min(2, max((sum(map(bool, row)) for row in rows[data or 0 :]), default=0))
    for at, row in enumerate(rows[:data]):
        is_widest = sum(map(bool, row)) >= max([least, *(sum(map(bool, each)) for each in rows[at : data or 0])])
        if is_widest and any(is_named_as_paths(cell, named) for cell in row):
            return row, at + 1
    if data is None:
        # A column's name can be an image's name too, so the row below must name a file in the same column.
        found = [
            {at for at, cell in enumerate(row) if cell.lower() not in LABEL_NAMES and exists(cell)} for row in rows
        ]
        data = next((at for at, own in enumerate(found) if own and (own & found[min(at + 1, len(rows) - 1)])), None)
        data = next((at for at, own in enumerate(found) if own), None) if data is None else data
        # The files of the first rows may be missing, as after a partial download.
        for at, row in enumerate(rows[: data or 0]):
            if len(row) == len(rows[data or 0]) > 1 and any(ID_NAMES.fullmatch(tidy(cell)) for cell in row):
                return row, at + 1
    if data is None:
        is_by_position = any(re.fullmatch(r"column\d+", name) for name in named)
        return None, 0 if rows and is_by_position else None
    first = data
    while first and _is_sample_with_bad_path(rows[first - 1], rows[data:], exists):
        first -= 1
    upper = rows[first - 1] if first else []
    if needs_a_known_name or sum(map(bool, upper)) < max(1, least) or upper[0].startswith("# "):
        return None, first
    if upper == list(map(str, range(len(upper)))):  # pandas numbers the columns that have no names.
        return None, first
    if _shares_values(upper, rows[data:]):
        account.doubt(
            f"{shown(path)}, line {lines[first - 1][0]} names no image, and is taken as a title. If it is the header, "
            'name its column of paths, as in types={"id": "image"}.'
        )
        return None, first
    return upper, first


def _is_sample_with_bad_path(row: list[str], below: list[list[str]], exists: Exists) -> bool:
    """Whether a row above the first image's is a sample too, whose path is missing, mistyped or has no extension."""
    column = next((at for at, cell in enumerate(below[0]) if media.has_extension(cell) or exists(cell)), 0)
    cell, start = row[column] if column < len(row) else "", below[0][column].rpartition("/")[0]
    if _LIKE_A_PATH.search(cell) or (start and cell.startswith(start + "/")):
        return True
    if len(row) != len(below[0]) or row == list(map(str, range(len(row)))):
        return False
    return (not cell and any(row[1:])) or (exists(cell) and _shares_values(row, below))


def _shares_values(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row has a number above numbers, or a cell that recurs in its column. A header has neither."""
    others = [other for other in below if other != row]
    return row[1:] != list(map(str, range(len(row) - 1))) * (len(row) > 3) and any(
        cell
        and (cell == other[at] or (column_types.NUMBER.fullmatch(cell) and column_types.NUMBER.fullmatch(other[at])))
        for other in others
        for at, cell in enumerate(row[: len(other)])
    )
