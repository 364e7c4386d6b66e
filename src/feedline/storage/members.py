"""The values in a shard's other members: texts, JSON and arrays. Nothing here unpickles."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core import files, urls
from feedline.core.errors import BadSample, DataError, has_changed, quoted, shown
from feedline.core.files import ABSENT, MAX_FILE_BYTES, TOO_LARGE, Home
from feedline.core.members import Extract, Members
from feedline.storage import filesystem

_LONG_NUMBER = re.compile(r"\d{19}")
_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,18}", re.ASCII)
_DEEPEST = 100
"""A batch is packed and converted by recursion, which limits how deeply its JSON can nest."""


class NoSuchKey(BadSample):
    pass


def parsed(data: bytes, content: str, encoding: str) -> Any:
    """Returns a member's value. Raises `BadSample` if it is damaged."""
    if content == "bytes":
        return data
    if content in ("npy", "npz"):
        return _arrays(data, content)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise BadSample(f"is not text in {encoding}: it is damaged, or needs another encoding=") from None
    if content == "class" and not (text := text.strip()):
        raise BadSample("is empty")
    return _json(text) if content == "json" else text


def _json(text: str) -> Any:
    try:
        value = json.loads(text, parse_int=_int_or_text) if _LONG_NUMBER.search(text) else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadSample(f"is not valid JSON ({error})") from None
    if text.count("[") + text.count("{") > _DEEPEST and _depth(value) > _DEEPEST:
        raise BadSample(f"nests over {_DEEPEST} levels deep")
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if type(each) in (list, dict)]:
        depth, level = depth + 1, [part for each in level for part in (each.values() if type(each) is dict else each)]
    return depth


def _int_or_text(digits: str) -> int | str:
    """A number that 64 bits cannot hold is a serial number or a hash, and stays text."""
    return int(digits) if len(digits) <= 20 and abs(int(digits)) < 2**63 else digits


def _arrays(data: bytes, content: str) -> Any:
    try:
        if content == "npy":
            return _plain(np.lib.format.read_array(io.BytesIO(data), allow_pickle=False))
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as archive:
            return {name: _plain(archive[name]) for name in archive.files}
    except Exception as error:  # NumPy's parser of headers raises many kinds.
        raise BadSample(f"is damaged, or is no .{content} file of numbers or texts ({error!s:.100})") from None


def _plain(array: np.ndarray) -> Any:
    if array.dtype.kind == "U":
        return array.tolist()
    if array.dtype.kind not in "biufc":
        raise ValueError(f"it holds {array.dtype}")
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def extracted(value: Any, content: str, extract: Extract) -> Any:
    """Takes what is asked for from a parsed member. Raises `NoSuchKey` if the path leads nowhere."""
    rest = extract.path
    while rest:
        # A key may have dots of its own.
        key, _, rest = (rest, "", "") if isinstance(value, dict) and rest in value else rest.partition(".")
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and _WHOLE_NUMBER.fullmatch(key) and 0 <= int(key) < len(value):
            value = value[int(key)]
        else:
            raise NoSuchKey(f"has no key {quoted(extract.path)}")
    if extract.as_text:
        return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return int(value) if content == "class" and _WHOLE_NUMBER.fullmatch(value) else value


def all_values(column: Members, where: Callable[[int], str], tick: Callable[[], None] = lambda: None) -> list[Any]:
    """Reads a whole column, with None for a missing member or key. Each archive is read once, from front to back."""
    values: list[Any] = [None] * len(column)
    content, places = column.content, column.places
    rows = np.flatnonzero(places[:, 2] != ABSENT)
    rows = rows[np.lexsort((places[rows, 1], places[rows, 0]))]
    with filesystem.caching_listings():
        for own in np.split(rows, np.flatnonzero(np.diff(places[rows, 0])) + 1) if len(rows) else ():
            contents = _contents(column.homes[places[own[0], 0]], *places[own, 1:].T.tolist())
            for row, data in zip(own.tolist(), contents, strict=True):
                try:
                    if data is None:
                        raise BadSample(TOO_LARGE)
                    values[row] = extracted(parsed(data, content, column.encoding), content, column.extract)
                except NoSuchKey:
                    pass
                except BadSample as error:
                    raise DataError(f"{where(row)} {error}. Correct it, or leave row {row} out.") from None
                if not row % 4096:
                    tick()
    return values


def _contents(home: Home, offsets: list[int], lengths: list[int]) -> Iterator[bytes | None]:
    """Yields None for a member that is too large."""
    path = os.fsdecode(home.path)
    try:
        with filesystem.binary(path) as file:
            if edition_of(path) != home.edition:
                raise has_changed(home.origin)
            for offset, length in zip(offsets, lengths, strict=True):
                file.seek(offset)
                yield file.read(length) if length <= MAX_FILE_BYTES else None
    except OSError as error:
        raise DataError(f"Cannot read {shown(path)}: {error.strerror}. Check the path and its permissions.") from None


def edition_of(archive: str) -> int:
    """The `Home.edition` of an archive that is read in place."""
    return filesystem.listings().head(archive).edition if urls.is_url(archive) else files.edition(os.stat(archive))
