"""Cutting a chunk of delimited text into columns with PyArrow, which is an extra and several times faster.

It takes only chunks in which each line is one full row, so that it gives the same cells as `tokens.py`.
"""

import functools
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.csv

from feedline.formats.cells import BETWEEN

_ASCII_SPACES = " \t\x0b\x0c\x1c\x1d\x1e\x1f"


def columns(text: str, separator: str, width: int, has_quoting: bool) -> tuple[list[str], int] | None:
    """Returns each column's joined cells and the number of rows, or None if the chunk is irregular."""
    try:
        data = text.encode()
        if has_quoting and '"' in text and not _has_plain_quoting(data, separator):
            return None
        table = _parsed(data, separator, width, has_quoting)
    except (pyarrow.ArrowInvalid, UnicodeError):
        return None
    arrays = [column.combine_chunks() for column in table.columns]
    if not text.isascii() or any(space in text for space in _ASCII_SPACES if space != separator):
        arrays = [pyarrow.compute.utf8_trim(array, characters=_spaces()) for array in arrays]
    lengths = sum(np.diff(np.frombuffer(array.buffers()[1], np.int32, len(array) + 1)) for array in arrays)
    return (list(map(_joined, arrays)), len(table)) if np.all(lengths) else None


def _parsed(data: bytes, separator: str, width: int, has_quoting: bool) -> Any:
    names = list(map(str, range(width)))
    return pyarrow.csv.read_csv(
        pyarrow.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 1 << 30), column_names=names),
        pyarrow.csv.ParseOptions(delimiter=separator, quote_char=has_quoting and '"', ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pyarrow.string())),
    )


def _has_plain_quoting(data: bytes, separator: str) -> bool:
    """Whether quotation marks enclose whole cells of one line. PyArrow would pass over faults in the others."""
    codes = np.frombuffer(data, np.uint8)
    marks, edges = np.flatnonzero(codes == ord('"')), list(f'{separator}\n"'.encode())
    if (marks.searchsorted(np.flatnonzero(codes == ord("\n"))) % 2).any():
        return False
    # The text ends in a line feed, which also serves as the character before the first.
    return bool(np.isin(codes[marks[::2] - 1], edges).all() and np.isin(codes[marks[1::2] + 1], edges).all())


@functools.cache
def _spaces() -> str:
    """What `str.strip` removes."""
    return "".join(filter(str.isspace, map(chr, range(0x3001))))


def _joined(array: Any) -> str:
    # The arguments are built from buffers, because converting Python values makes PyArrow import pandas.
    def offsets(end: int) -> Any:
        return pyarrow.py_buffer(np.array([0, end], np.int32))

    whole = pyarrow.Array.from_buffers(pyarrow.list_(array.type), 1, [None, offsets(len(array))], children=[array])
    between = pyarrow.Array.from_buffers(array.type, 1, [None, offsets(1), pyarrow.py_buffer(BETWEEN.encode())])
    return str(pyarrow.compute.binary_join(whole, between)[0].as_py())
