"""A column that says which part of a dataset each row is in, such as train or test."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.errors import OptionError, listed, shown
from feedline.formats import cells, splits

_SURE = re.compile(r"(data[ _-]?|official[ _-]?)?(split|partition)s?([ _-]?name)?", re.IGNORECASE)
_LIKELY = re.compile(r"(sub|data[ _-]?|image[ _-]?)?set|usage|phase|stage|mode|fold|part|.*split.*", re.IGNORECASE)
_PART = re.compile(r"(public|private)?[ _-]?(train|val|test|dev|eval|holdout)\w*", re.IGNORECASE)
_MAX_PARTS = 12
Cells = Callable[[int], Sequence[str]]
"""Returns a column's cells as text, given its position."""


def is_named_as_one(name: str) -> bool:
    return bool(_SURE.fullmatch(name) or _LIKELY.fullmatch(name))


def chosen(source: str, names: list[str], texts: Cells, split: str | None) -> NDArray[np.bool_] | None:
    """Returns which rows are in the split. Without a split it returns None, with a doubt if there are several."""
    ranked = sorted((not _SURE.fullmatch(name), at) for at, name in enumerate(names) if is_named_as_one(name))
    if split is None:
        for is_unsure, at in ranked:
            parts = sorted(filter(None, set(texts(at))))
            if 1 < len(parts) <= _MAX_PARTS and (not is_unsure or all(map(_PART.fullmatch, parts))):
                account.doubt(
                    f"The column {names[at]!r} of {shown(source)} has the splits {listed(parts)}, and all of them are "
                    "read. To read one, pass split= its name."
                )
                break
        return None
    # A column with any other name counts if all it holds are the usual names of splits.
    others = (at for at in range(len(names)) if _has_only_parts(texts(at)))
    candidates = [at for _, at in ranked] or list(others)
    if not candidates:
        raise OptionError(
            f'split is given, and {shown(source)} has no column such as "split" among {listed(names)}. Leave split '
            "out, or divide its rows with subset=."
        )
    for at in candidates:
        codes, parts = cells.coded(texts(at))
        if is_meant := _matching(parts, split):
            rows: NDArray[np.bool_] = np.array(is_meant)[codes]
            account.note(f"Of the {len(rows):,} rows in {shown(source)}, {rows.sum():,} are in the split {split!r}.")
            return rows
    parts = sorted(filter(None, set(texts(candidates[0]))))
    raise OptionError(
        f"split is {split[:80]!r}, and the column {names[candidates[0]]!r} of {shown(source)} has only "
        f"{listed(parts) or 'empty cells'}. Pass one of those."
    )


def _has_only_parts(column: Sequence[str]) -> bool:
    return bool(some := cells.probes(column)) and all(map(_PART.fullmatch, some))


def _matching(parts: list[str], split: str) -> list[bool] | None:
    """Letter case is ignored. "val" also means "validation", and so on, unless a part has that very name."""
    for key in (str.lower, splits.usual_name):
        if any(matches := [key(part) == key(split) for part in parts]):
            return matches
    return None
