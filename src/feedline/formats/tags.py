"""Several labels in one cell, such as "scab rust", "16 0", "a|b" or "['a', 'b']", as a multi-hot array."""

import ast
import json
import unicodedata

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import DataError, quoted

_SEPARATORS = "|;,"
_MAX_BYTES = 1 << 34


def multi_hot(column: str, cells: list[str]) -> tuple[NDArray[np.float32], list[str]]:
    """Returns a row of zeros and ones for each cell, and the tags' names."""
    distinct = {cell: at for at, cell in enumerate(dict.fromkeys(cells))}
    plain = [cell for cell in distinct if not cell.startswith("[")]
    separator = next((mark for mark in _SEPARATORS if any(mark in cell for cell in plain)), None)
    lists = [_listed(column, cell) if cell.startswith("[") else cell.split(separator) for cell in distinct]
    lists = [[unicodedata.normalize("NFC", tag.strip()) for tag in each if tag.strip()] for each in lists]
    names = in_order({tag for each in lists for tag in each})
    if not names:
        raise DataError(f"types says that {column!r} holds tags, and all its cells are empty. Name another column.")
    if 4 * len(cells) * len(names) > _MAX_BYTES:
        raise DataError(
            f'{column!r} has {len(names):,} different tags, too many for an array. Give it the type "text".'
        )
    numbers = {name: number for number, name in enumerate(names)}
    hot = np.zeros((len(lists), len(names)), np.float32)
    for at, each in enumerate(lists):
        hot[at, [numbers[tag] for tag in each]] = 1
    return hot[[distinct[cell] for cell in cells]], names


def in_order(tags: set[str]) -> list[str]:
    """Sorts tags as text, or by value if all are whole numbers."""
    are_numbers = all(tag.isdecimal() and len(tag) < 20 for tag in tags)
    return sorted(sorted(tags), key=int) if are_numbers else sorted(tags)


def _listed(column: str, cell: str) -> list[str]:
    """Reads a list as JSON or Python writes it."""
    for parse in (json.loads, ast.literal_eval):
        try:
            items = parse(cell)
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            continue
        if isinstance(items, list) and all(isinstance(each, str | int) for each in items):
            return list(map(str, items))
    raise DataError(f'{column!r} has {quoted(cell)}, which is no list of tags. Write it as ["a", "b"] or as a|b.')
