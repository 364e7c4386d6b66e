"""Cutting delimited text into rows of cells, a chunk of lines at a time."""

import dataclasses
import functools
import importlib.util
import io
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.core.errors import DataError, shown
from feedline.formats import media
from feedline.formats.manifests import lists, roots

SPACE = " "
Row = tuple[int, list[str]]
"""A line's number and its cells."""
_CHUNK_CHARACTERS = 1 << 20


class Chunk(NamedTuple):
    line: int
    """The number of its first line."""
    text: str
    """Whole lines, each with its line feed."""


@functools.cache
def csv_module() -> Any:
    """An instance of the csv module's parser without a limit on a cell's size. The shared one keeps the user's."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.field_size_limit(sys.maxsize)
    return module


@dataclasses.dataclass
class Tokenizer:
    path: str
    text: str
    separator: str
    folder: str
    layout: lists.Layout
    has_quoting: bool = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.has_quoting = self.separator != SPACE and '"' in self.text
        if self.has_quoting and self.separator == "\t":  # Plain TSV has no quoting, and its marks need not match.
            try:
                chunks = self._cut(1)
                for chunk in chunks:
                    for _ in self._quoted_rows(chunk, chunks, skips_spaces=False) if '"' in chunk.text else ():
                        pass
            except DataError:
                self.has_quoting = False

    def chunks(self, line: int = 1) -> Iterator[Chunk]:
        """The text from this line on, without the spaces that follow closing quotation marks."""
        for chunk in self._cut(line):
            if self.has_quoting and '" ' in chunk.text:
                chunk = chunk._replace(text=re.sub(rf'" +(?=[{self.separator}\n])', '"', chunk.text))
            yield chunk

    def _cut(self, line: int) -> Iterator[Chunk]:
        start = 0
        for _ in range(line - 1):
            start = self.text.find("\n", start) + 1 or len(self.text)
        while start < len(self.text):
            end = self.text.find("\n", start + _CHUNK_CHARACTERS) + 1 or len(self.text)
            text = self.text[start:end]
            yield Chunk(line, text if text.endswith("\n") else text + "\n")
            start, line = end, line + text.count("\n")

    def rows(self, chunk: Chunk, rest: Iterator[Chunk]) -> Iterator[Row]:
        """The chunk's rows that are not empty. If a cell goes on beyond its end, chunks are taken from `rest`."""
        rows: Iterator[Row]
        if self.has_quoting and '"' in chunk.text:
            rows = self._quoted_rows(chunk, rest)
        elif self.separator == SPACE:
            rows = enumerate(map(self.layout.split, chunk.text.split("\n")), chunk.line)
        else:
            lines = enumerate(chunk.text.split("\n"), chunk.line)
            rows = ((number, list(map(str.strip, line.split(self.separator)))) for number, line in lines)
        return (row for row in rows if any(row[1]))

    def _quoted_rows(self, chunk: Chunk, rest: Iterator[Chunk], skips_spaces: bool = True) -> Iterator[Row]:
        given = 0

        def lines() -> Iterator[str]:
            nonlocal given
            current: Chunk | None = chunk
            while current:
                given += current.text.count("\n")
                yield from io.StringIO(current.text)
                current = next(rest, None)

        csv, done = csv_module(), 0
        reader = csv.reader(lines(), delimiter=self.separator, skipinitialspace=skips_spaces, strict=True)
        try:
            for parts in reader:
                row = list(map(str.strip, parts))
                if reader.line_num > done + 1 and self._swallows_rows(parts):
                    raise csv.Error("it would swallow the rows below")
                yield chunk.line + done, row
                if (done := reader.line_num) == given:
                    return
        except csv.Error as error:
            raise DataError(
                f"{shown(self.path)}, line {chunk.line + done}: a quotation mark is not closed where its cell ends "
                f"({error}). Close it, or double the marks inside a quoted cell."
            ) from None

    def _swallows_rows(self, row: list[str]) -> bool:
        """Whether a cell of several lines holds what should be rows: lines with an image where this row has its own."""
        images = (at for at, cell in enumerate(row) if "\n" not in cell and media.has_extension(cell.strip()))
        at = next(images, None)
        for line in (line for cell in row for line in cell.split("\n")[1:]):
            parts = list(map(str.strip, line.split(self.separator)))
            for path in filter(media.has_extension, parts if at is None else parts[at : at + 1]):
                is_unknown = at is None or not roots.exists(row[at].strip(), self.folder)
                if len(parts) > 1 and (is_unknown or roots.exists(path, self.folder)):
                    return True
        return False
