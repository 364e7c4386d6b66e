"""A column of text cells, and passes over it that handle a block of rows at a time, so that memory stays small."""

import bisect
import collections
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
BETWEEN = "\r"
"""Separates joined cells. No cell of a text file has it, since `text.read` converts all line endings."""
PROBES = 32
_BLOCK = 1 << 14


class Cells(Sequence[str]):
    """Holds each block of rows as one string. A list of cells would take several times the file's size."""

    def __init__(self) -> None:
        self.joined: list[str] = []
        self._starts = [0]

    def add(self, joined: str, count: int) -> None:
        if count:
            self.joined.append(joined)
            self._starts.append(self._starts[-1] + count)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(blocks_of(self))

    def __getitem__(self, row: Any) -> Any:
        row = range(len(self))[row]
        block = bisect.bisect_right(self._starts, row) - 1
        return self.joined[block].split(BETWEEN, (place := row - self._starts[block]) + 1)[place]

    def __contains__(self, cell: object) -> bool:
        return isinstance(cell, str) and any(has_cell(joined, cell) for joined in self.joined)

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        return start + operator.indexOf(itertools.islice(self, start, stop), value)


def has_cell(joined: str, cell: str) -> bool:
    return f"{BETWEEN}{cell}{BETWEEN}" in f"{BETWEEN}{joined}{BETWEEN}"


def blocks_of(cells: Sequence[str]) -> Iterator[Sequence[str]]:
    if isinstance(cells, Cells):
        return (joined.split(BETWEEN) for joined in cells.joined)
    return (cells[start : start + _BLOCK] for start in range(0, len(cells), _BLOCK))


def first(cells: Sequence[T], count: int) -> list[T]:
    return list(itertools.islice(cells, count))


def probes(cells: Sequence[T], count: int = PROBES) -> list[T]:
    """Some cells that are not empty, from all over the column."""
    spread = (cells[row] for row in range(0, len(cells), len(cells) // count + 1))
    return list(filter(None, spread)) or list(itertools.islice(filter(None, cells), count))


def kept(cells: Sequence[Any], is_kept: NDArray[np.bool_]) -> Sequence[Any]:
    if not isinstance(cells, Cells):
        return list(itertools.compress(cells, is_kept.tolist()))
    result, start = Cells(), 0
    for block in blocks_of(cells):
        some = list(itertools.compress(block, is_kept[start : (start := start + len(block))].tolist()))
        result.add(BETWEEN.join(some), len(some))
    return result


def coded(cells: Sequence[str]) -> tuple[NDArray[np.int64], list[str]]:
    """Returns each cell's position among the distinct cells, and those in the order of their first rows."""
    codes = collections.defaultdict[str, int](itertools.count().__next__)
    return np.fromiter(map(codes.__getitem__, cells), np.int64, len(cells)), list(codes)
