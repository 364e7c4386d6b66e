"""Parsing a column in which every number is written as Python writes it, at a tenth of the general cost."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from feedline.formats.cells import BETWEEN, Cells, blocks_of, has_cell

NOTHING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
"""The ways of writing that a number is missing, in lower case."""


def parsed(cells: Sequence[str], commas: bool, as_floats: bool) -> NDArray[Any]:
    """Returns int64, or float64 with NaN for missing numbers. Raises `ValueError` for any other column."""
    blocks = [_without_gaps(joined, commas) for joined in _joined_blocks(cells)]
    if not any(joined for joined, _ in blocks):
        raise ValueError
    as_floats = as_floats or any(sign in joined for joined, _ in blocks for sign in ".,eE")
    has_gaps = any(is_filled for _, is_filled in blocks)
    array, start = np.empty(len(cells), np.float64 if as_floats or has_gaps else np.int64), 0
    for joined, is_filled in blocks:
        numbers = _numbers(joined.replace(",", "."), float if as_floats else int)
        part = array[start : (start := start + len(is_filled or numbers))]
        if is_filled:
            part[:] = np.nan
        part[is_filled or slice(None)] = numbers
    return array


def _numbers(joined: str, kind: Any) -> NDArray[Any]:
    # A JSON parser is twice as fast as Python's. It refuses forms such as +1, .5 and 007, and loses the sign of -0.
    with contextlib.suppress(msgspec.DecodeError):
        if not has_cell(joined, "-0"):
            return np.fromiter(msgspec.json.decode(f"[{joined.replace(BETWEEN, ',')}]", type=list[kind]), kind)
    return np.fromiter(map(kind, joined.split(BETWEEN)), kind)


def _joined_blocks(cells: Sequence[str]) -> Iterator[str]:
    if isinstance(cells, Cells):
        yield from cells.joined
        return
    for block in blocks_of(cells):
        if (joined := BETWEEN.join(block)).count(BETWEEN) >= len(block):
            raise ValueError
        yield joined


def _without_gaps(joined: str, commas: bool) -> tuple[str, list[bool] | None]:
    """Also returns which cells are filled, or None if all are."""
    if _is_plain(joined, commas) and not has_cell(joined, "") and not has_cell(joined, "-"):
        return joined, None
    block = joined.split(BETWEEN)
    is_filled = [len(cell) > 4 or cell.lower() not in NOTHING for cell in block]
    if not _is_plain(joined := BETWEEN.join(itertools.compress(block, is_filled)), commas):
        raise ValueError
    return joined, is_filled


def _is_plain(joined: str, commas: bool) -> bool:
    allowed = f"0123456789+-eE{BETWEEN}{',' if commas else '.'}".encode()
    return joined.isascii() and not joined.encode().translate(None, allowed)
