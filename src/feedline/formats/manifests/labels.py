"""Choosing a table's label among its columns, and turning its cells into class numbers."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.errors import DataError, OptionError, listed, shown
from feedline.formats import cells, column_types
from feedline.formats.column_types import Where, advice
from feedline.formats.manifests import headers, split_column, typed_columns
from feedline.formats.manifests.sheet import Sheet

GAPS = ("#n/a", "n/a", "null", "nan")
_ROW_NUMBERS = ("index", "column1", "unnamed: 0")  # As pandas writes them.
_ROWS_INSPECTED, _MAX_WORDS = 10_000, 6


class Label(NamedTuple):
    values: NDArray[Any]
    classes: list[str]


def named_by_options(names: list[str], kinds: Mapping[int, str], at: int | None, images: Sequence[int]) -> int | None:
    """The column that `types` makes tags, or else the one that `label` names, which is at `at`."""
    chosen = {own for own, kind in kinds.items() if kind == "tags"} | ({at} if at is not None else set())
    if len(chosen) > 1:
        raise OptionError(f"Tags become the label, so there can be only one of {listed([names[i] for i in chosen])}.")
    if at is not None and at in images:
        raise OptionError(f"label names {names[at]!r}, which holds images.{advice(names[at], 'mask', 'For a mask')}")
    return next(iter(chosen), None)


def the_only_candidate(source: str, names: list[str], others: Sequence[int], texts: split_column.Cells) -> int | None:
    """The label of a table such as `id,breed`: the one column beside the images, if it looks like classes."""
    others = [at for at in others if not split_column.is_named_as_one(names[at]) and names[at] not in _ROW_NUMBERS]
    if len(others) != 1 or not looks_like_classes(names[others[0]], texts(others[0])):
        return None
    account.note(f"In {shown(source)}, {names[others[0]]!r} is taken as the label. Pass label= to choose another.")
    return others[0]


def looks_like_classes(name: str, column: Sequence[str]) -> bool:
    name, some = name.lower(), cells.first(column, _ROWS_INSPECTED)
    distinct = set(some) - {""}
    if headers.CAPTION_NAMES.fullmatch(name) or name in ("id", "name", "episode", "step", "weight", "url"):
        return False
    are_values = any(each[0] in "{[" or (column_types.NUMBER.fullmatch(each) and "." in each) for each in distinct)
    are_sentences = 2 * sum(each.count(" ") >= _MAX_WORDS for each in distinct) > len(distinct)
    return bool(distinct) and not are_values and not are_sentences and len(distinct) <= max(8, len(some) * 0.8)


def of_sheet(sheet: Sheet, at: int, kind: str | None, key: str, classes: Sequence[str] | None) -> Label:
    coded, first = None, sheet.columns[at][0]
    if kind is None and (classes or (isinstance(first, str) and not column_types.VALUE.fullmatch(first))):
        coded = cells.coded(sheet.texts(at))
        are_values = [bool(column_types.VALUE.fullmatch(each)) or each[:1] in "[(" for each in coded[1]]
        if not any(are_values) or (classes and (not all(are_values) or set(coded[1]) <= set(classes))):
            kind = "text"
    if kind != "text":
        if kind is None and sheet.separator in (",", " "):
            _refuse_a_pair(sheet, sheet.columns[at], key)
        if (array := typed_columns.numbers(sheet, at, "label", kind, key)) is not None:
            return Label(whole_if_possible(array), [])
    return of_texts(*coded or cells.coded(sheet.texts(at)), sheet.where, allows_nul=sheet.is_json)


def _refuse_a_pair(sheet: Sheet, texts: Sequence[str], key: str) -> None:
    if isinstance(texts, cells.Cells) and not any("," in joined for joined in texts.joined):
        return
    if pair := next((each for each in texts if "," in each and column_types.NUMBER.fullmatch(each)), None):
        raise DataError(
            f"{sheet.where(texts.index(pair))}: the label {pair[:60]!r} could be one number or two."
            f"{advice(key, 'number', 'For one')}{advice(key, 'tags', 'For two')}"
        )


def whole_if_possible(array: NDArray[Any]) -> NDArray[Any]:
    """Spreadsheets and pandas write whole numbers as 1.0."""
    is_whole = array.ndim == 1 and (array.dtype.kind != "f" or (np.isfinite(array).all() and not (array % 1).any()))
    return array.astype(np.int64, copy=False) if is_whole else array


def of_texts(codes: NDArray[np.int64], distinct: list[str], where: Where, allows_nul: bool) -> Label:
    """Numbers the classes in sorted order. The arguments are what `cells.coded` returns."""

    def place(code: int) -> str:
        return where(int(np.argmax(codes == code)))

    column_types.texts("label", distinct, place, allows_nul)  # It refuses damaged text.
    if "" in distinct:
        raise DataError(
            f"{place(distinct.index(''))}: 'label' is empty. Fill it in, or remove the row."
            f"{advice('label', 'tags', 'If a row can have any number of labels')}"
        )
    if gaps := [code for code, name in enumerate(distinct) if name.lower() in GAPS]:
        account.doubt(f"{place(gaps[0])}: the label {distinct[gaps[0]]!r} is taken as a class of its own.")
    names = [unicodedata.normalize("NFC", name) for name in distinct]
    spellings: dict[str, str] = {}
    for code, name in enumerate(names):
        if (first := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(".,;"), name)) != name:
            account.doubt(f"{place(code)}: the label {name!r} is taken as another class than {first!r}.")
            break
    classes = sorted(set(names))
    numbers = {name: number for number, name in enumerate(classes)}
    return Label(np.array([numbers[name] for name in names], np.int64)[codes], classes)
