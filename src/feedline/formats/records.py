"""JSON Lines, or a JSON array of objects, as columns."""

import array
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import DataError, shown

_BETWEEN = re.compile(r"(?:[\s,\[\]]|#.*|//.*)*")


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
            raise DataError(
                f"{shown(path)}, line {line} is not valid JSON ({getattr(error, 'msg', 'it is too deep')}). "
                "Correct or remove it."
            ) from None
        yield line, value


def read(path: str, text: str) -> tuple[dict[str, list[Any]], array.array]:  # type: ignore[type-arg]
    """The values under each key, with None where a row lacks it, and each row's line."""
    lines, objects = array.array("q"), []
    for line, value in values(path, text):
        if type(value) is not dict:
            raise DataError(f"{shown(path)}, line {line} is no JSON object. Give one for each sample.")
        if value:
            lines.append(line)
            objects.append(value)
    columns: dict[str, list[Any]] = {}
    for key, column in as_columns(objects).items():
        earlier = columns.setdefault(key.strip().lower(), column)
        if earlier is not column:  # The same key in another letter case.
            earlier[:] = [other if each is None else each for each, other in zip(earlier, column, strict=True)]
    return columns, lines


def as_columns(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(itertools.chain.from_iterable(objects))
    return {key: list(map(dict.get, objects, itertools.repeat(key))) for key in keys}
