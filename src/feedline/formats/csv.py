"""Parsing a delimited text file into columns of cells. The separator, title lines and header are detected."""

import array
import csv
import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from feedline.core import urls
from feedline.core.errors import DataError, shown
from feedline.core.files import EXTENSIONS, has_image_extension
from feedline.formats import column_types, headers
from feedline.formats.headers import IMAGE_NAMES, Row, names_an_image

IMAGE_END = "(?i:" + "|".join(map(re.escape, EXTENSIONS)) + ")"
SPACE = " "
_SEPARATORS = ",;\t|"
_ROWS_INSPECTED = 60
_ROW_WITHIN = re.compile(rf"\n.*{IMAGE_END} *([{_SEPARATORS}]|$)", re.MULTILINE)
_PATH_AND_REST = re.compile(rf'"?(.+?{IMAGE_END})"?\s+(.+)')
Resplit = Callable[[str, int, str], list[str] | None]
"""Re-splits a line that has too many cells. It gets the line, the expected count, and its location for errors."""


@dataclasses.dataclass
class Grid:
    path: str
    header: list[str] | None
    columns: list[list[str]]
    lines: Sequence[int]
    separator: str = ""
    commas: bool = False
    """Whether the file's numbers have decimal commas."""

    def where(self, row: int) -> str:
        return f"{shown(self.path)}, line {self.lines[row]}"


def read(path: str, text: str, width: int | None = None, resplit: Resplit | None = None) -> Grid:
    """`width` is the number of columns if there is no header; by default, as many as the first row has."""
    folder, start = urls.folder_of(path), text[: 1 << 17]
    start = start if len(start) == len(text) else start[: start.rfind("\n") + 1]
    separator = max([*_SEPARATORS, SPACE], key=lambda each: _separator_score(_first_rows(start, each), each, folder))
    if separator == SPACE:
        exists = functools.partial(headers.exists, folder=folder)
        rows: Iterator[Row] = ((number, _split(line, exists)) for number, line in enumerate(text.split("\n"), 1))
    else:
        rows = _rows(path, text, separator)
    rows = ((line, row) for line, row in rows if any(row))
    first = list(itertools.islice(rows, _ROWS_INSPECTED))
    header, skipped = headers.find(path, first, separator == SPACE)
    if skipped is None:
        raise DataError(
            f"{shown(path)} is not in a format that Feedline reads: it names no image. A manifest has a column of "
            'paths, which end in an extension such as .jpg or stand under a header such as "path".'
        )
    width = len(header) if header else width or max(len(row) for _, row in first[skipped : skipped + 1])
    flat: list[str] = []
    lines, raw = array.array("q"), list[str]()
    for line, row in itertools.chain(first[skipped:], rows):
        if len(row) > width and (resplit or any(row[width:])):
            where, raw = f"{shown(path)}, line {line}", raw or text.split("\n")
            row = (resplit and resplit(raw[line - 1], width, where)) or row
            if any(row[width:]):
                raise DataError(
                    f"{where} has {len(row)} cells, and {'the header' if header else 'the first row'} has {width}. "
                    "Put a cell that holds the separator, such as a number with a decimal comma, in quotes."
                )
        if row != header:  # Concatenated files repeat the header.
            flat += row if len(row) == width else (row + [""] * width)[:width]
            lines.append(line)
    if not lines:
        raise DataError(f"{shown(path)} has a header and no rows. List at least one image.")
    marks = set(map(column_types.decimal_mark, flat[: 2000 * width]))
    commas = "." not in marks and ("," in marks or separator == ";")
    return Grid(path, header, [flat[column::width] for column in range(width)], lines, separator, commas)


def _rows(path: str, text: str, separator: str) -> Iterator[Row]:
    if '"' not in text or (separator == "\t" and not _has_valid_quoting(text, separator)):  # Plain TSV has no quoting.
        for line, row in enumerate(text.split("\n"), 1):
            yield line, list(map(str.strip, row.split(separator)))
        return
    if '" ' in text:
        text = re.sub(rf'" +(?=[{separator}\n]|\Z)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for parts in reader:
            if reader.line_num > line and any(_ROW_WITHIN.search(cell) for cell in parts):
                raise csv.Error("it would swallow the rows below")
            yield line, list(map(str.strip, parts))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{shown(path)}, line {line}: a quotation mark is not closed where its cell ends ({error}). "
            "Close it, or double the marks inside a quoted cell."
        ) from None


def _has_valid_quoting(text: str, separator: str) -> bool:
    try:
        rows = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
        return not any("\n" in cell and _ROW_WITHIN.search(cell) for row in rows for cell in row)
    except csv.Error:
        return False


def _split(line: str, exists: Callable[[str], bool] = lambda path: False) -> list[str]:
    """Splits a line of a `path label` list. The path may hold spaces, and so may a label that follows an extension."""
    line = line.strip()
    parts = line.rsplit(None, 1)
    if len(parts) < 2 or (has_image_extension(parts[0]) and parts[0].count(".") == 1):
        return parts
    found = _PATH_AND_REST.fullmatch(line)
    if not found or (has_image_extension(parts[0]) and not exists(found[1])):
        return [line] if not found and (has_image_extension(line) or exists(line)) else parts
    words, numbers = found[2].split(), list[str]()
    while words and column_types.NUMBER.fullmatch(words[-1]):
        numbers.insert(0, words.pop())
    return [found[1], *[" ".join(words)] * bool(words), *numbers]


def _first_rows(start: str, separator: str) -> list[list[str]]:
    lines = itertools.islice(filter(str.strip, start.split("\n")), _ROWS_INSPECTED)
    if separator == SPACE:
        return list(map(_split, lines))
    read = (next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)) for line in lines)
    return [list(map(str.strip, row)) for row in read]


def _separator_score(rows: list[list[str]], separator: str, folder: str) -> tuple[int, ...]:
    """Scores a candidate separator. With the right one, paths and header names stand alone in their cells."""

    def alone(cell: str) -> bool:
        return not any(other in cell for other in ";\t|") and names_an_image(cell, folder)

    several = [row for row in rows if sum(map(bool, row)) > 1]
    with_paths = sum(any(map(alone, row)) for row in several)
    is_named = any(IMAGE_NAMES.fullmatch(cell.lower()) for row in several[:5] for cell in row)
    if separator == SPACE:  # Spaces occur in any file, so a line counts only if it starts with a path.
        with_paths = sum(alone(row[0]) and ",," not in row[0] for row in several)
        return with_paths, False, 0
    return with_paths, is_named, len(several)
