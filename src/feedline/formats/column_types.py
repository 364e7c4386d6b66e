"""Infers a column's type from its text cells, and parses numbers as people and spreadsheets write them."""

import collections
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
from feedline.formats import plain_numbers
from feedline.formats.cells import blocks_of
from feedline.formats.plain_numbers import NOTHING

Where = Callable[[int], str]
"""Returns a row's file and line, for messages."""

_EXPONENT = r"(?:[eE][-+−]?\d+)?"
_FORMS = (
    rf"(?:\d++(?:[.,]\d*+)?|[.,]\d++){_EXPONENT}|[iI]nf(?:inity)?",
    r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?",
    "[1-9]\\d{0,2}(?:(?:[\u00a0\u202f'\u2019]\\d{3})+(?:[.,]\\d+)?|(?: \\d{3})+[.,]\\d+)",
)
NUMBER = re.compile(rf"[-+−–]?(?:{'|'.join(_FORMS)})", re.ASCII)
_EITHER_WAY = re.compile(r"[-+−–]?[1-9]\d{0,2}[.,]\d{3}")
VALUE = re.compile(rf"{NUMBER.pattern}|(?i:true|false)", re.ASCII)
"""A number or a boolean."""
_TIDY = str.maketrans("−–", "--", "\u00a0\u202f'\u2019 ")
_TRUTH = {"true": True, "false": False}
IDENTIFIER = re.compile(r"(^|[ _/-])(id|name|key|code|note|notes|comment|caption|text)$", re.IGNORECASE)
_NUMBERED_NAME = re.compile(r"\d+|[1-9]\d*\.\d+", re.ASCII)
_MAX_NUMBERED_NAMES = 100_000
_FLOAT32_UP_TO = 1e5  # Beyond this, as with timestamps, float32 would lose significant digits.


def decimal_mark(cell: str) -> str:
    """Returns the decimal mark, "." or ",", if the cell is a number that shows it unambiguously, and otherwise ""."""
    marks = [mark for mark in cell if mark in ".,"] if NUMBER.fullmatch(cell) else []
    if not marks or _EITHER_WAY.fullmatch(cell):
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
    array = numbers(name, cells, where, commas, kind)
    return texts(name, cells, where, allows_nul) if array is None else narrowed(array)


def numbers(
    name: str, cells: Sequence[str], where: Where, commas: bool = False, kind: type | None = None, key: str = ""
) -> NDArray[Any] | None:
    """Like `column`, but floats keep their full precision, and a column of text gives None.

    `kind` is `float`, or `int` to keep whole numbers as they are. `key` is the column's name in the option `types`, for
    a reader that applies that option itself.
    """
    try:
        array: NDArray[Any] | None = plain_numbers.parsed(cells, commas, kind is float)
    except (ValueError, OverflowError):
        array = _spelled_numbers(name, cells, where, commas, kind, key)
    if array is None:
        return None
    if array.dtype.kind == "f" and np.isnan(array).any():
        _report_gaps(name, np.flatnonzero(np.isnan(array)).tolist(), where, kind is float)
    if kind is None and name in ("label", "episode") and (twins := spelled_alike(cells)):
        account.doubt(
            f"{where(cells.index(twins[1]))}: {name!r} has both {quoted(twins[0])} and {quoted(twins[1])}, so it is "
            f"read as text, which keeps them apart.{advice(key, 'text')}{advice(key, 'number', 'To make them one')}"
        )
        return None
    return array


def advice(key: str, kind: str, purpose: str = "If that is meant") -> str:
    """The sentence that says how to give a column its type, after a space. It is empty without a `key`."""
    return f' {purpose}, pass types={{{json.dumps(key, ensure_ascii=False)}: "{kind}"}}.' if key else ""


def spelled_alike(cells: Sequence[str]) -> tuple[str, str] | None:
    """Two names that would become one number, such as 007 and 7, or 1.1 and 1.10. 1 and 1.0 are the same."""
    distinct: dict[str, None] = {}
    for block in blocks_of(cells):
        distinct |= dict.fromkeys(block)
        if len(distinct) > _MAX_NUMBERED_NAMES:
            return None
    if not all(map(_NUMBERED_NAME.fullmatch, distinct)):
        return None
    spellings: dict[tuple[str, str], str] = {}
    for cell in distinct:
        whole, point, fraction = cell.partition(".")
        if point and not fraction.strip("0"):
            continue
        if (other := spellings.setdefault((whole.lstrip("0"), fraction.rstrip("0")), cell)) != cell:
            return other, cell
    return None


def _spelled_numbers(
    name: str, cells: Sequence[str], where: Where, commas: bool, kind: type | None, key: str
) -> NDArray[Any] | None:
    distinct = itertools.chain.from_iterable(map(dict.fromkeys, blocks_of(cells)))
    known = dict.fromkeys(filter(VALUE.fullmatch, distinct))
    if not known and kind is None:
        return None
    is_odd = (cell not in known and cell.lower() not in NOTHING for cell in cells)
    if odd := collections.Counter(itertools.compress(cells, is_odd)):
        count, others, example = sum(map(known.__contains__, cells)), odd.total(), next(iter(odd))
        # The classes of a set of characters are digits and letters.
        are_names = IDENTIFIER.search(name) or (name == "label" and all(len(cell) == 1 for cell in [*known, *odd]))
        if kind or (count >= others and not are_names):
            remedies = "" if kind else advice(key, "text", "If it is a name")
            if not kind and name == "label" and re.search(r"[ ,;|]", example):
                remedies += advice(key, "tags", "If it is several labels")
            raise DataError(
                f"{where(cells.index(example))}: {name!r} is {quoted(example)}, which is no number, and "
                f"{'it must be one' if kind else 'most of that column is'}. Correct the cell.{remedies}"
            )
        if (1 if are_names else 9) * count >= others:
            account.doubt(
                f"{where(cells.index(example))}: {name!r} is {quoted(example)}, so its numbers are read as text too."
                + advice(key, "text")
            )
        return None
    values: dict[str, Any] = {cell: _TRUTH[cell.lower()] for cell in known if cell.lower() in _TRUTH}
    values |= _values(name, [cell for cell in known if cell not in values], cells, where, commas)
    if serials := [cell for cell, value in values.items() if abs(value) >= 2**63 and not re.search("[.,eEiI]", cell)]:
        if kind is None:
            return None  # A float would round a long serial number.
        values |= {cell: float(cell.translate(_TIDY)) for cell in serials}
    return np.array([values.get(cell, np.nan) for cell in cells], float if kind is float else None)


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
    if array.dtype.kind != "f" or np.isfinite(array[(array >= _FLOAT32_UP_TO) | (array <= -_FLOAT32_UP_TO)]).any():
        return array
    return array.astype(np.float32)


def texts(name: str, cells: Sequence[str], where: Where, allows_nul: bool = False) -> Texts:
    """Packs text cells. A raw zero byte is a sign of damage, so only JSON, which escapes it, passes `allows_nul`."""
    try:
        return Texts.of_any(cells) if allows_nul else Texts.of(blocks_of(cells))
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
    array = json_numbers(name, values, where, kind)
    return texts(name, as_text(values), where, allows_nul=True) if array is None else narrowed(array)


def json_numbers(
    name: str, values: list[Any], where: Where, kind: type | None = None, key: str = ""
) -> NDArray[Any] | None:
    """Like `numbers`, for JSON values."""
    kinds = set(map(type, values))
    if kinds <= {int, float} or kinds in ({bool}, {list}):
        with contextlib.suppress(ValueError, OverflowError):
            array = np.array(values)
            if array.dtype.kind in "bif" and not np.isnan(array).any():
                return array.astype(float) if kind is float else array
    if lists := [row for row, each in enumerate(values) if type(each) is list]:
        first = values[lists[0]]
        if (gappy := _with_gaps(values, len(first))) is not None:
            _report_gaps(name, np.flatnonzero(np.isnan(gappy).any(1)).tolist(), where, is_required=False)
            return gappy
        odd = (row for row, each in enumerate(values) if type(each) is not list or len(each) != len(first))
        if (row := next(odd, None)) is not None and any(type(each) in (int, float) for each in first):
            account.doubt(
                f"{where(row)}: {name!r} is not a list of {len(first)}, so the column is kept as JSON text."
                + advice(key, "text")
            )
        return None
    cells = as_text(values)
    if kind is not float:
        return numbers(name, cells, where, kind=kind, key=key)
    filled = [row for row, cell in enumerate(cells) if cell.lower() not in NOTHING]
    if len(filled) < len(cells):
        _report_gaps(name, sorted(set(range(len(cells))).difference(filled)), where, is_required=False)
    array = np.full(len(cells), np.nan)
    array[filled] = numbers(name, [cells[row] for row in filled], lambda at: where(filled[at]), kind=kind)
    return array
