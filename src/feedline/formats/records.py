"""JSON Lines, or a JSON array of objects, as columns."""

import array
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from feedline.core import account
from feedline.core.errors import DataError, listed, shown

_BETWEEN = re.compile(r"(?:[\s,\[\]]|#.*|//.*|```.*)*")


def is_json(text: str) -> bool:
    start = _BETWEEN.match(text)
    return bool(start and re.match(r'\{\s*["}]', text[start.end() : start.end() + 1000]))


def values(path: str, text: str, between: re.Pattern[str] = _BETWEEN) -> Iterator[tuple[int, Any]]:
    """Yields each JSON value, after the number of the line that it starts on."""
    decode, at, counted, line = json.JSONDecoder().raw_decode, 0, 0, 1
    while (gap := between.match(text, at)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, at = decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too deep, or a number is too long")
            raise DataError(f"{shown(path)}, line {line} is not valid JSON ({cause}). Correct or remove it.") from None
        yield line, value


def read(path: str, text: str) -> tuple[dict[str, list[Any]], array.array]:  # type: ignore[type-arg]
    """The values under each column's name, with None where a row lacks it, and each row's line."""
    lines, objects = array.array("q"), []
    for line, value in values(path, text):
        if type(value) is not dict:
            raise DataError(f"{shown(path)}, line {line} is no JSON object. Give one for each sample.")
        if value:
            lines.append(line)
            objects.append(value)
    spellings: dict[str, dict[str, list[Any]]] = {}
    for key, column in as_columns(objects).items():
        spellings.setdefault(" ".join(key.lstrip("# ").lower().split()), {})[key] = column
    columns: dict[str, list[Any]] = {}
    for name, alike in spellings.items():
        columns |= _merged(path, name, alike) if len(alike) > 1 else {name: next(iter(alike.values()))}
    return columns, lines


def _merged(path: str, name: str, alike: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Keys that differ only in letter case are one column, unless a row has a value for more than one of them."""
    rows = [[value for value in row if value is not None] for row in zip(*alike.values(), strict=True)]
    if any(len(row) > 1 for row in rows):
        return alike
    account.note(f"In {shown(path)}, each row has at most one of the keys {listed(alike)}, so they are one column.")
    return {name: [row[0] if row else None for row in rows]}


def as_columns(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(itertools.chain.from_iterable(objects))
    return {key: list(map(dict.get, objects, itertools.repeat(key))) for key in keys}
