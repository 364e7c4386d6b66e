"""Telling a file's titles, its header and its first row of data apart."""

import os
import re

from feedline.core import account, urls
from feedline.core.errors import shown
from feedline.core.files import has_image_extension
from feedline.formats import column_types
from feedline.storage import filesystem

IMAGE_NAMES = re.compile(
    r"(image|img|file|photo|picture|frame)s?[ _-]?(path|name|file|filename|id)?s?|(rel(ative)?|full)?[ _-]?paths?"
    r"|fname|((image|img|photo)[ _-]?)?ur[li]s?"
)
LABEL_NAMES = ("label", "labels", "class", "class_name", "class name", "category", "target")
_LIKE_A_PATH = re.compile(r"\\|\w\.(?!csv|tsv|txt|xls)[a-z]{3,4}$", re.IGNORECASE)
_USUAL_ENDINGS = ("", ".jpg", ".png", ".jpeg", ".JPEG")
Row = tuple[int, list[str]]
"""A line's number and its cells."""


def exists(cell: str, folder: str) -> bool:
    path = os.path.join(folder, cell.replace("\\", "/"))
    is_file = filesystem.listings().is_listed_as_a_file if urls.is_url(path) else os.path.isfile
    return bool(cell) and "://" not in cell and any(is_file(path + ending) for ending in _USUAL_ENDINGS)


def names_an_image(cell: str, folder: str) -> bool:
    return has_image_extension(cell) or exists(cell, folder)


def find(path: str, lines: list[Row], needs_a_known_name: bool) -> tuple[list[str] | None, int | None]:
    """Returns the header or None, and the number of rows before the data, which is None if no row names an image."""
    rows, folder = [row for _, row in lines], urls.folder_of(path)
    data = next((at for at, row in enumerate(rows) if any(map(has_image_extension, row))), None)
    least = min(2, max((sum(map(bool, row)) for row in rows[data or 0 :]), default=0))
    for at, row in enumerate(rows[:data]):
        is_widest = sum(map(bool, row)) >= max([least, *(sum(map(bool, each)) for each in rows[at : data or 0])])
        if is_widest and any(IMAGE_NAMES.fullmatch(cell.lower().lstrip("# ")) for cell in row):
            return row, at + 1
    if data is None:
        # A column's name can be an image's name too, so the row below must name a file in the same column.
        found = [
            {at for at, cell in enumerate(row) if cell.lower() not in LABEL_NAMES and exists(cell, folder)}
            for row in rows
        ]
        data = next((at for at, own in enumerate(found) if own and (own & found[min(at + 1, len(rows) - 1)])), None)
        data = next((at for at, own in enumerate(found) if own), None) if data is None else data
    if data is None:
        return None, None
    first = data
    while first and _is_sample_with_bad_path(rows[first - 1], rows[data:], folder):
        first -= 1
    upper = rows[first - 1] if first else []
    if needs_a_known_name or sum(map(bool, upper)) < max(1, least) or upper[0].startswith("# "):
        return None, first
    if upper == list(map(str, range(len(upper)))):  # pandas numbers the columns that have no names.
        return None, first
    if _shares_values(upper, rows[data:]):
        account.doubt(f"{shown(path)}, line {lines[first - 1][0]} names no image, and is taken as a title.")
        return None, first
    return upper, first


def _is_sample_with_bad_path(row: list[str], below: list[list[str]], folder: str) -> bool:
    """Whether a row above the first image's is a sample too, whose path is missing, mistyped or has no extension."""
    column = next((at for at, cell in enumerate(below[0]) if names_an_image(cell, folder)), 0)
    cell, start = row[column] if column < len(row) else "", below[0][column].rpartition("/")[0]
    if _LIKE_A_PATH.search(cell) or (start and cell.startswith(start + "/")):
        return True
    if len(row) != len(below[0]) or row == list(map(str, range(len(row)))):
        return False
    return (not cell and any(row[1:])) or (exists(cell, folder) and _shares_values(row, below))


def _shares_values(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row has a number above numbers, or a cell that recurs in its column. A header has neither."""
    others = [other for other in below if other != row]
    return row[1:] != list(map(str, range(len(row) - 1))) * (len(row) > 3) and any(
        cell
        and (cell == other[at] or (column_types.NUMBER.fullmatch(cell) and column_types.NUMBER.fullmatch(other[at])))
        for other in others
        for at, cell in enumerate(row[: len(other)])
    )
