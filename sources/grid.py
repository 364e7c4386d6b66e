"""The rows of a text file that lists images, as columns of cells: its separator, its titles and its header."""

import array
import collections
import csv
import dataclasses
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence

from feedline.core.errors import DataError, shown
from feedline.core.files import EXTENSIONS, has_image_extension
from feedline.sources import cells

IMAGE_NAMES = re.compile(
    r"(image|img|file|photo|picture|frame)s?[ _-]?(path|name|file|filename|id)?s?|(rel(ative)?|full)?[ _-]?paths?|fname"
)
IMAGE_END = "(?i:" + "|".join(map(re.escape, EXTENSIONS)) + ")"
SPACE = " "
_SEPARATORS = ",;\t|"
_LOOKED_AT = 60
_PATH_AND_REST = re.compile(rf'"?(.+?{IMAGE_END})"?\s+(.+)')
Row = tuple[int, list[str]]
"""A line's number and its cells."""
Mend = Callable[[str, int, str], list[str] | None]
"""The cells of a line that has too many, given the number that it should have and where it is."""


@dataclasses.dataclass
class Grid:
    path: str
    header: list[str] | None
    columns: list[list[str]]
    lines: Sequence[int]
    commas: bool = False
    """Whether its numbers have decimal commas."""

    def where(self, row: int) -> str:
        return f"{shown(self.path)}, line {self.lines[row]}"


def names_an_image(cell: str, folder: str) -> bool:
    if has_image_extension(cell):
        return True
    path = os.path.join(folder, cell.replace("\\", "/"))
    return bool(cell) and any(os.path.isfile(path + ending) for ending in ("", ".jpg", ".png", ".jpeg", ".JPEG"))


def read(path: str, text: str, width: int | None = None, mend: Mend | None = None) -> Grid:
    """`width` is the number of columns if there is no header; by default, as many as the first row has."""
    folder, start = os.path.dirname(path), text[: 1 << 17]
    start = start if len(start) == len(text) else start[: start.rfind("\n") + 1]
    separator = max([*_SEPARATORS, SPACE], key=lambda each: _fitness(_first_rows(start, each), each, folder))
    if separator == SPACE:
        path_is_known = lambda cell: names_an_image(cell, folder)  # noqa: E731
        rows: Iterator[Row] = ((n, _split(line, path_is_known)) for n, line in enumerate(text.split("\n"), 1))
    else:
        rows = _rows(path, text, separator)
    rows = ((line, row) for line, row in rows if any(row))
    first = list(itertools.islice(rows, _LOOKED_AT))
    header, skipped = _header(first, folder)
    if skipped is None:
        raise DataError(
            f"{shown(path)} is not in a format that Feedline reads: it names no image. A manifest has a column of "
            'paths, which end in an extension such as .jpg or stand under a header such as "path".'
        )
    width = len(header) if header else width or max(len(row) for _, row in first[skipped : skipped + 1])
    flat: list[str] = []
    lines, raw = array.array("q"), list[str]()
    for line, row in itertools.chain(first[skipped:], rows):
        if len(row) > width and (mend or any(row[width:])):
            where, raw = f"{shown(path)}, line {line}", raw or text.split("\n")
            row = (mend and mend(raw[line - 1], width, where)) or row
            if any(row[width:]):
                raise DataError(
                    f"{where} has {len(row)} cells, and {'the header' if header else 'the first row'} has {width}. "
                    "Put a cell that holds the separator, such as a number with a decimal comma, in quotes."
                )
        if row != header:  # Files that were joined end to end repeat it.
            flat += row if len(row) == width else (row + [""] * width)[:width]
            lines.append(line)
    if not lines:
        raise DataError(f"{shown(path)} has a header and no rows. List at least one image.")
    marks = set(map(cells.decimal_mark, flat[: 2000 * width]))
    commas = "." not in marks and ("," in marks or separator == ";")
    return Grid(path, header, [flat[column::width] for column in range(width)], lines, commas)


def _rows(path: str, text: str, separator: str) -> Iterator[Row]:
    if '"' not in text or (separator == "\t" and not _parses(text, separator)):  # Plain TSV has no quoting.
        for line, row in enumerate(text.split("\n"), 1):
            yield line, list(map(str.strip, row.split(separator)))
        return
    if '" ' in text:
        text = re.sub(rf'" +(?=[{separator}\n]|\Z)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for parts in reader:
            yield line, list(map(str.strip, parts))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{shown(path)}, line {line}: a quotation mark is not closed where its cell ends ({error}). "
            "Close it, or double the marks inside a quoted cell."
        ) from None


def _parses(text: str, separator: str) -> bool:
    try:
        collections.deque(csv.reader(io.StringIO(text), delimiter=separator, strict=True), 0)
    except csv.Error:
        return False
    return True


def _split(line: str, is_image: Callable[[str], bool] = has_image_extension) -> list[str]:
    """A line of a `path label` list. The path may hold spaces, and so may a label that follows an extension."""
    parts = line.strip().rsplit(None, 1)
    if len(parts) < 2 or has_image_extension(parts[0]):
        return parts
    if found := _PATH_AND_REST.fullmatch(line.strip()):
        rest = found[2].split()
        return [found[1], *(rest if all(map(cells.NUMBER.fullmatch, rest)) else [found[2]])]
    return [line.strip()] if is_image(line.strip()) else parts


def _first_rows(start: str, separator: str) -> list[list[str]]:
    lines = itertools.islice(filter(str.strip, start.split("\n")), _LOOKED_AT)
    if separator == SPACE:
        return list(map(_split, lines))
    read = (next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)) for line in lines)
    return [list(map(str.strip, row)) for row in read]


def _fitness(rows: list[list[str]], separator: str, folder: str) -> tuple[int, ...]:
    """With the right separator, paths stand alone in their cells, and so do the header's names."""

    def alone(cell: str) -> bool:
        return not any(other in cell for other in ";\t|") and names_an_image(cell, folder)

    several = [row for row in rows if sum(map(bool, row)) > 1]
    with_paths = sum(any(map(alone, row)) for row in several)
    is_named = any(IMAGE_NAMES.fullmatch(cell.lower()) for row in several[:5] for cell in row)
    if separator == SPACE:  # Every line has spaces somewhere, so it takes a path in front.
        with_paths = sum(alone(row[0]) and ",," not in row[0] for row in several)
        return with_paths, False, 0
    return with_paths, is_named, len(several)


def _header(rows: list[Row], folder: str) -> tuple[list[str] | None, int | None]:
    """The header, if there is one, and how many rows come before the data."""
    data = next((at for at, (_, row) in enumerate(rows) if any(names_an_image(cell, folder) for cell in row)), None)
    filled = [sum(map(bool, row)) for _, row in rows]
    least = min(2, max(filled[data or 0 :], default=0))
    for at, (_, row) in reversed(list(enumerate(rows[:data]))):
        if filled[at] >= least and any(IMAGE_NAMES.fullmatch(cell.lower().lstrip("# ")) for cell in row):
            return row, at + 1
    if data is None:
        return None, None
    # A row above the first path is data too if it has numbers where that one has: its own path is faulty.
    numeric = {at for at, cell in enumerate(rows[data][1]) if cells.NUMBER.fullmatch(cell)}

    def is_data(row: list[str]) -> bool:
        fits = len(row) == len(rows[data][1]) and row[1:] != list(map(str, range(1, len(row))))
        return fits and bool(numeric) and all(cells.NUMBER.fullmatch(row[at]) for at in numeric)

    first = data
    while first and is_data(rows[first - 1][1]):
        first -= 1
    if not first or filled[first - 1] < least or rows[first - 1][1][0].startswith("# "):
        return None, first
    # Two rows of text with nothing to tell them by: if a cell of the upper one comes again below, it is data.
    upper, below = rows[first - 1][1], [row for _, row in rows[first:]]
    if any(cell and [cell] == row[at : at + 1] and row != upper for at, cell in enumerate(upper) for row in below):
        above = first > 1 and filled[first - 2] >= least
        return rows[first - 2][1] if above else None, first - 1
    return upper, first
