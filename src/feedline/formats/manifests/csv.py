"""Parsing a delimited text file into columns of cells. The separator, title lines and header are detected."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from feedline.core import account
from feedline.core.errors import DataError, quoted, shown
from feedline.formats import cells, column_types, media
from feedline.formats.cells import BETWEEN, Cells
from feedline.formats.manifests import headers, lists, roots
from feedline.formats.manifests.sheet import Sheet, tidy
from feedline.formats.manifests.tokens import SPACE, Chunk, Row, Tokenizer, csv_module
from feedline.formats.manifests.videos import NoPaths
from feedline.formats.options import FILE_TYPES

_SEPARATORS = ",;\t|"
_ROWS_INSPECTED, _CHARACTERS_INSPECTED = 60, 10_000
_ARROW_FROM = 1 << 23  # Below this many characters, importing PyArrow takes longer than it saves.
_DECORATION = re.compile(r"```\w*|:?-{3,}:?")  # Markdown's fences, and the rule under a table's header.
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|count)\b.*", re.IGNORECASE)
Resplit = Callable[[str, int, str], list[str] | None]
"""Re-splits a line that has too many cells. It gets the line, the expected count, and its location for errors."""


def read(
    path: str,
    text: str,
    folder: str,
    types: Mapping[str, str] | None = None,
    width: int | None = None,
    resplit: Resplit | None = None,
) -> Sheet:
    """`folder` is where the paths start, and `types` is the option of that name.

    `width` is the number of columns if there is no header; by default, as many as the first row has.
    """
    kinds = {tidy(name): kind for name, kind in (types or {}).items()}
    named = [name for name, kind in kinds.items() if kind in FILE_TYPES]
    exists = functools.lru_cache(1 << 12)(functools.partial(roots.exists, folder=folder))
    some = (found[0][:_CHARACTERS_INSPECTED] for found in re.finditer(".+", text) if not found[0].isspace())
    start = list(itertools.islice(some, _ROWS_INSPECTED))
    layout = lists.Layout.of(start, exists, tagged="tags" in kinds.values())
    separator = SPACE
    if not layout.leading:
        separator = max([*_SEPARATORS, SPACE], key=lambda each: _separator_score(start, each, exists, named))
    tokenizer = Tokenizer(path, text, separator, folder, layout)
    chunks = tokenizer.chunks()
    rows = (row for chunk in chunks for row in tokenizer.rows(chunk, chunks))
    first = list(itertools.islice((row for row in rows if not _is_decoration(row[1])), _ROWS_INSPECTED))
    header, skipped = headers.find(path, first, exists, named, needs_a_known_name=separator == SPACE)
    if skipped is None:
        raise _no_images(path, [row for _, row in first], folder)
    if skipped == len(first):
        raise DataError(f"{shown(path)} has a header and no rows. List at least one image.")
    width = len(header) if header else width or max(len(first[skipped][1]), 2 * layout.tagged)
    if separator == SPACE and not header:
        header = lists.header(path, [row for _, row in first[:skipped]], width)
    if titles := [line for line, _ in first[: skipped - bool(header)]]:
        account.note(f"In {shown(path)}, the lines up to {titles[-1]} are taken as a title, and left out.")
    sheet = _Body(tokenizer, header, width, resplit).read(first[skipped][0])
    marks = {column_types.decimal_mark(cell) for column in sheet.columns for cell in cells.first(column, 2000)}
    sheet.commas = "." not in marks and ("," in marks or separator == ";")
    return sheet


def _no_images(path: str, rows: list[list[str]], folder: str) -> DataError:
    start = f"{shown(path)} is not in a format that Feedline reads: it names no image."
    if any("\0" in cell for row in rows for cell in row):
        return NoPaths(f'{start} It has zero bytes. If it is text, pass its encoding=, such as "utf-16-le".')
    for column in itertools.islice(zip(*rows[1:] or rows, strict=False), 8):
        if len(set(column)) == len(column) and (found := roots.elsewhere(column, folder)):
            return NoPaths(f"{shown(path)} names no image that is in {shown(folder)}. {found}")
    return NoPaths(
        f"{start} A manifest has a column of paths, which end in an extension such as .jpg or stand under a header "
        'such as "path". For bare ids, pass root= the folder of the images, or name their column, as in '
        'types={"id": "image"}.'
    )


def _is_decoration(row: list[str]) -> bool:
    return all(map(_DECORATION.fullmatch, filter(None, row)))


@dataclasses.dataclass
class _Body:
    """Reads the rows below the header."""

    tokenizer: Tokenizer
    header: list[str] | None
    width: int
    resplit: Resplit | None

    def read(self, first_line: int) -> Sheet:
        path, columns, lines = self.tokenizer.path, [Cells() for _ in range(self.width)], []
        chunks = self.tokenizer.chunks(first_line)
        for chunk in chunks:
            joined, numbers = self._by_arrow(chunk) or self._row_by_row(self.tokenizer.rows(chunk, chunks))
            for column, own in zip(columns, joined, strict=True):
                column.add(own, len(numbers))
            lines.append(np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers)
        if not len(columns[0]):
            raise DataError(f"{shown(path)} has a header and no rows. List at least one image.")
        every = np.concatenate(lines, dtype=np.uint32, casting="unsafe")
        return _without_totals(Sheet(path, self.header, list(columns), every, self.tokenizer.separator))

    @functools.cached_property
    def _arrow_reader(self) -> Callable[[str, str, int, bool], tuple[list[str], int] | None] | None:
        if len(self.tokenizer.text) >= _ARROW_FROM and self.tokenizer.separator != SPACE:
            with contextlib.suppress(ImportError):
                from feedline.formats.manifests.arrow_csv import columns

                return columns
        return None

    def _by_arrow(self, chunk: Chunk) -> tuple[list[str], Sequence[int]] | None:
        """Returns None for a chunk that may have a row that `_row_by_row` would change or leave out."""
        if not self._arrow_reader or "`" in chunk.text or "---" in chunk.text:
            return None
        found = self._arrow_reader(chunk.text, self.tokenizer.separator, self.width, self.tokenizer.has_quoting)
        if not found:
            return None
        shortest_first = sorted(zip(found[0], self.header or (), strict=False), key=lambda pair: len(pair[0]))
        if self.header and all(itertools.starmap(cells.has_cell, shortest_first)):
            return None
        return found[0], range(chunk.line, chunk.line + found[1])

    def _row_by_row(self, rows: Iterator[Row]) -> tuple[list[str], Sequence[int]]:
        flat, lines, width = list[str](), list[int](), self.width
        for line, row in rows:
            if len(row) > width and (self.resplit or any(row[width:])):
                row = self._fitted(line, row)
            # Concatenated files repeat the header.
            if row != self.header and not (row[0][:1] in "`-:" and _is_decoration(row)):
                flat += row if len(row) == width else (row + [""] * width)[:width]
                lines.append(line)
        return [BETWEEN.join(flat[column::width]) for column in range(width)], lines

    @functools.cached_property
    def _raw_lines(self) -> list[str]:
        return self.tokenizer.text.split("\n")

    def _fitted(self, line: int, row: list[str]) -> list[str]:
        where = f"{shown(self.tokenizer.path)}, line {line}"
        row = (self.resplit and self.resplit(self._raw_lines[line - 1], self.width, where)) or row
        if any(row[self.width :]):
            remedy = " Put a cell that holds the separator, such as a number with a decimal comma, in quotes."
            if self.tokenizer.separator == SPACE:
                remedy = column_types.advice("label", "tags", "If a line can have several labels")
            above = "the header" if self.header else "the first row"
            raise DataError(f"{where} has {len(row)} cells, and {above} has {self.width}.{remedy}")
        return row


def _without_totals(sheet: Sheet) -> Sheet:
    """Leaves out last rows that start with a word such as "Total", where the rows above name images and they do not."""
    end = len(sheet.lines)
    if not any(media.has_extension(column[0]) for column in sheet.columns):
        return sheet
    while end > 1:
        row = [column[end - 1] for column in sheet.columns]
        if any(map(media.has_extension, row)) or not _TOTAL.fullmatch(word := next(filter(None, row))):
            break
        end -= 1
        account.doubt(f"{sheet.where(end)} starts with {quoted(word)} and names no image, so it is left out.")
    return sheet if end == len(sheet.lines) else sheet.kept(np.arange(len(sheet.lines)) < end)


def _separator_score(
    lines: list[str], separator: str, exists: Callable[[str], bool], named: Collection[str]
) -> tuple[int, ...]:
    """Scores a candidate separator. With the right one, paths and header names stand alone in their cells."""

    def weight(cell: str) -> int:
        """An extension counts more than a file that exists, since a number can be a file's name by chance."""
        return 0 if any(other in cell for other in ";\t|") else 2 if media.has_extension(cell) else exists(cell)

    if separator == SPACE:  # Spaces occur in any file, so a line counts only if it starts with a path.
        rows = [row for row in map(lists.Layout(exists).split, lines) if len(row) > 1]
        return sum(weight(row[0]) for row in rows if ",," not in row[0]), False, 0
    read = (next(csv_module().reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)
    several = [row for row in (list(map(str.strip, row)) for row in read) if sum(map(bool, row)) > 1]
    with_paths = sum(max(map(weight, [*filter(media.has_extension, row)] or row)) for row in several)
    is_named = any(headers.is_named_as_paths(cell, named) for row in several[:5] for cell in row)
    return with_paths, is_named, len(several)
