"""Expanding `{000..123}` and `{a,b}` with the library that WebDataset uses."""

import math
import re

from feedline.core.errors import DataError, shown

_RANGE = r"(-?\d{1,18}|[A-Za-z])\.\.(-?\d{1,18}|[A-Za-z])(?:\.\.-?(\d{1,18}))?"
_BRACES = re.compile(rf"\{{(?:{_RANGE}|[^{{}}]*,[^{{}}]*)\}}", re.ASCII)
_INNERMOST = re.compile(r"\{([^{}]*)\}")
_COUNT = re.compile("\0(\\d+)\0")
_MAX_EXPANSIONS = 10_000_000
_LETTERS = 52


def has_braces(path: str) -> bool:
    return _BRACES.search(path) is not None


def expand_braces(pattern: str) -> list[str]:
    """If either end of a range has a leading zero, all its numbers are padded to the longer end's width."""
    if not has_braces(pattern):
        return [pattern]
    import braceexpand

    try:
        if _count(pattern) > _MAX_EXPANSIONS:
            raise DataError(f"The braces in {shown(pattern)} give over {_MAX_EXPANSIONS:,} names. Use a wildcard.")
        return list(braceexpand.braceexpand(pattern, escape=False))
    except (ValueError, RecursionError):
        raise DataError(f"The braces in {shown(pattern)} do not pair up. Correct them, or use a wildcard.") from None


def _count(pattern: str) -> int:
    """Counts the names beforehand, since the library builds each group in memory before it yields any."""
    replaced = 1
    while replaced:  # From the inside out, each group becomes its count between two zero bytes.
        pattern, replaced = _INNERMOST.subn(lambda group: f"\0{_count_of_group(group[1])}\0", pattern)
    return math.prod(map(int, _COUNT.findall(pattern)))


def _count_of_group(inside: str) -> int:
    if ends := re.fullmatch(r"(-?\d+)\.\.(-?\d+)(?:\.\.-?(\d+))?", inside):
        return abs(int(ends[2]) - int(ends[1])) // (int(ends[3] or 1) or 1) + 1
    return _LETTERS if re.fullmatch(_RANGE, inside) else sum(map(_count, inside.split(",")))
