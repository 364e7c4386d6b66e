"""Infers a column's type from its text cells, and parses numbers as people and spreadsheets write them."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.errors import DataError, quoted
from feedline.core.files import can_be_a_name
from feedline.core.texts import Texts

Where = Callable[[int], str]
"""Returns a row's file and line, for messages."""

_EXPONENT = r"(?:[eE][-+−]?\d+)?"
_FORMS = (
    rf"(?:\d+[.,]?\d*|[.,]\d+){_EXPONENT}|[iI]nf(?:inity)?",
    r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?",
    "[1-9]\\d{0,2}(?:(?:[\u00a0\u202f'\u2019]\\d{3})+(?:[.,]\\d+)?|(?: \\d{3})+[.,]\\d+)",
)
NUMBER = re.compile(rf"[-+−–]?(?:{'|'.join(_FORMS)})", re.ASCII)
_EITHER_WAY = re.compile(r"[-+−–]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = re.compile(r"[-+.\deE\n]*", re.ASCII)
_TIDY = str.maketrans("−–", "--", "\u00a0\u202f'\u2019 ")
_NOTHING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_TRUTH = {"true": True, "false": False}
_IDENTIFIER = re.compile(r"(^|[ _/-])(id|name|key|code|note|notes|comment|caption|text)$", re.IGNORECASE)
_FLOAT32_UP_TO = 1e5  # Beyond this, as with timestamps, float32 would lose significant digits.


def decimal_mark(cell: str) -> str:
    """Returns the decimal mark, "." or ",", if the cell is a number that shows it unambiguously, and otherwise ""."""
    marks = [mark for mark in cell if mark in ".,"]
    if not marks or _EITHER_WAY.fullmatch(cell) or not NUMBER.fullmatch(cell):
        return ""
    return marks[-1] if marks.count(marks[-1]) == 1 else {".": ",", ",": "."}[marks[-1]]


def column(
    name: str,
    cells: Sequence[str],
    where: Where,
    commas: bool = False,
    kind: type | None = None,
    allows_nul: bool = False,
) -> NDArray[Any] | Texts:
    """Parses cells as numbers, booleans or texts, whichever most are. `commas` says the file has decimal commas.

    With `kind`, every cell must be a number.
    """
    with contextlib.suppress(ValueError, OverflowError):
        return _plain_numbers(cells, commas, kind)
    with contextlib.suppress(ValueError, OverflowError):  # Next, try plain numbers with some empty cells.
        is_filled = [len(cell) > 4 or cell.lower() not in _NOTHING for cell in cells]
        if not all(is_filled):
            plain = _plain_numbers(list(itertools.compress(cells, is_filled)), commas, kind)
            _report_gaps(name, np.flatnonzero(~np.array(is_filled)).tolist(), where, bool(kind))
            array = np.full(len(cells), np.nan)
            array[is_filled] = plain
            return narrowed(array)
    distinct = dict.fromkeys(cells)
    filled = [cell for cell in distinct if cell.lower() not in _NOTHING]
    truths = {cell: _TRUTH[cell.lower()] for cell in filled if cell.lower() in _TRUTH}
    numbers = list(filter(NUMBER.fullmatch, filled))
    if not numbers and not truths and kind is None:
        return texts(name, cells, where, allows_nul)
    known = {*numbers, *truths}
    if odd := [cell for cell in filled if cell not in known]:
        odd_set = set(odd)
        count, others = sum(map(known.__contains__, cells)), sum(map(odd_set.__contains__, cells))
        is_identifier = bool(_IDENTIFIER.search(name))
        if kind or (count >= others and not is_identifier):
            raise DataError(
                f"{where(cells.index(odd[0]))}: {name!r} is {quoted(odd[0])}, which is no number, and "
                f"{'it must be one' if kind else 'most of that column is'}. Correct the cell."
            )
        if (1 if is_identifier else 9) * count >= others:
            account.doubt(
                f"{where(cells.index(odd[0]))}: {name!r} is {quoted(odd[0])}, so its numbers are read as text too."
            )
        return texts(name, cells, where, allows_nul)
    values: dict[str, Any] = truths | _values(name, numbers, cells, where, commas)
    if any(type(value) is int and abs(value) >= 2**63 for value in values.values()) and kind is None:
        return texts(name, cells, where, allows_nul)  # A long serial number, which a float would round.
    if len(known) < len(distinct):
        _report_gaps(name, [row for row, cell in enumerate(cells) if cell not in known], where, bool(kind))
    return narrowed(np.array([values.get(cell, np.nan) for cell in cells], kind))


def _plain_numbers(cells: Sequence[str], commas: bool, kind: type | None) -> NDArray[Any]:
    """Parses a column of plain numbers at a tenth of the general cost. Raises `ValueError` for any other column."""
    whole = "\n".join(cells)
    if commas and "." in whole:
        raise ValueError
    whole = whole.replace(",", ".") if commas else whole
    if not _PLAIN.fullmatch(whole) or whole.count("\n") >= len(cells):
        raise ValueError
    is_float = kind is float or any(sign in whole for sign in ".eE")
    return narrowed(np.array(whole.split("\n") if commas else cells, np.float64 if is_float else np.int64))


def _values(name: str, numbers: Iterable[str], cells: Sequence[str], where: Where, commas: bool) -> dict[str, float]:
    marks = {cell: decimal_mark(cell) for cell in numbers}
    proven = set(marks.values()) - {""}
    values: dict[str, float] = {}
    for cell, mark in marks.items():
        if not mark and _EITHER_WAY.fullmatch(cell):
            likely = proven or {"," if commas else "."} & set(cell)
            if len(likely) != 1:
                raise DataError(
                    f"{where(cells.index(cell))}: {name!r} is {cell!r}, where the mark could stand for decimals or "
                    "for thousands. Write the column's numbers with one decimal mark and no thousands."
                )
            [mark] = likely
        plain = cell.replace("," if mark == "." else ".", "").replace(",", ".").translate(_TIDY)
        values[cell] = int(plain) if plain.lstrip("+-").isdigit() and len(plain) < 1000 else float(plain)
    return values


def _report_gaps(name: str, rows: list[int], where: Where, is_required: bool) -> None:
    more = f", as in {len(rows) - 1:,} more rows" if len(rows) > 1 else ""
    problem = f"{where(rows[0])}: {name!r} is empty{more}."
    if is_required or name in ("label", "episode"):
        raise DataError(f"{problem} Fill it in, or remove the row.")
    account.doubt(f"{problem} The column is read as floats, with NaN there.")


def narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """Converts floats to float32, as models take them, unless they are too large for its precision."""
    is_small = array.dtype.kind == "f" and np.abs(array[np.isfinite(array)]).max(initial=0) < _FLOAT32_UP_TO
    return array.astype(np.float32) if is_small else array


def texts(name: str, cells: Sequence[str], where: Where, allows_nul: bool = False) -> Texts:
    """Packs text cells. A raw zero byte is a sign of damage, so only JSON, which escapes it, passes `allows_nul`."""
    try:
        return Texts.of_any(cells) if allows_nul else Texts.of([cells])
    except ValueError:
        row = next(row for row, cell in enumerate(cells) if cell and not can_be_a_name(cell))
        raise DataError(f"{where(row)}: {name!r} is {quoted(cells[row])}, which is damaged text. Correct it.") from None


def as_text(values: list[Any]) -> list[str]:
    """Converts JSON values to text cells."""
    with contextlib.suppress(TypeError):
        return list(map(str.strip, values))
    return [each.strip() if type(each) is str else "" if each is None else json.dumps(each) for each in values]


def _with_gaps(values: list[Any], length: int) -> NDArray[Any] | None:
    """Converts lists of numbers, where some numbers or lists are null, to an array with NaN. Others give None."""
    rows = [[None] * length if each is None else each for each in values]
    if length and all(type(row) is list and len(row) == length for row in rows):
        with contextlib.suppress(OverflowError):
            if set(map(type, itertools.chain.from_iterable(rows))) <= {int, float, type(None)}:
                array = np.array(rows, float)
                return array if np.isnan(array).any() else None
    return None


def from_json(name: str, values: list[Any], where: Where, kind: type | None = None) -> NDArray[Any] | Texts:
    """Like `column`, for JSON values, which can also be lists of numbers."""
    kinds = set(map(type, values))
    if kinds <= {int, float} or kinds in ({bool}, {list}):
        with contextlib.suppress(ValueError, OverflowError):
            array = np.array(values)
            if array.dtype.kind in "bif" and not np.isnan(array).any():
                return narrowed(array.astype(kind or array.dtype))
    if lists := [row for row, each in enumerate(values) if type(each) is list]:
        first = values[lists[0]]
        if (gappy := _with_gaps(values, len(first))) is not None:
            _report_gaps(name, np.flatnonzero(np.isnan(gappy).any(1)).tolist(), where, is_required=False)
            return narrowed(gappy)
        odd = (row for row, each in enumerate(values) if type(each) is not list or len(each) != len(first))
        if (row := next(odd, None)) is not None and any(type(each) is not str for each in first):
            account.doubt(f"{where(row)}: {name!r} is not a list of {len(first)}, so the column is kept as JSON text.")
        return texts(name, as_text(values), where, allows_nul=True)
    cells = as_text(values)
    if kind is None:
        return column(name, cells, where, allows_nul=True)
    filled = [row for row, cell in enumerate(cells) if cell.lower() not in _NOTHING]
    if len(filled) < len(cells):
        _report_gaps(name, sorted(set(range(len(cells))).difference(filled)), where, is_required=False)
    array = np.full(len(cells), np.nan)
    array[filled] = column(name, [cells[row] for row in filled], lambda at: where(filled[at]), kind=kind)
    return narrowed(array)
