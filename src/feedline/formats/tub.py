"""A Donkey Car tub, of either version."""

import dataclasses
import json
import os
import re
from typing import Any

import numpy as np

from feedline.core import account, hashing
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, listed, shown
from feedline.core.files import has_image_extension
from feedline.formats import column_types, path_repair, records, walking
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, text

_CAMERA = "cam/image_array"
_RECORD, _CATALOG = re.compile(r"record_(\d+)\.json", re.ASCII), re.compile(r"catalog_(\d+)\.catalog", re.ASCII)
_decode = json.JSONDecoder().raw_decode
_SPACE = re.compile(r"[\s\0]*")


class NoRecords(DataError):
    pass


@dataclasses.dataclass
class _Tub:
    images: str
    types: dict[str, Any]
    deleted: set[int]
    records: dict[int, tuple[dict[str, Any], str, int]] = dataclasses.field(default_factory=dict)
    """Maps `_index` to the record, its file, and its line number, which is 0 in a version 1 tub."""


def recognizes(path: str) -> bool:
    root = _root(path)
    if not filesystem.is_folder(root or "."):
        return False
    # The records show that it is a tub, even if a power cut has emptied the file that describes it.
    for description, first in (("manifest.json", "catalog_0.catalog"), ("meta.json", "record_1.json")):
        if filesystem.is_file(file := os.path.join(root, description)):
            start = text.read(file, 1 << 16)
            names_inputs = "image_array" in start and (description == "meta.json" or re.match(r'\s*\[\s*"', start))
            return bool(names_inputs) or filesystem.is_file(os.path.join(root, first))
    return False


def _root(path: str) -> str:
    return os.path.dirname(path) if os.path.basename(path) in ("manifest.json", "meta.json") else path


def read(path: str, options: SourceOptions) -> Catalog:
    root = _root(path) or "."
    is_old = os.path.exists(os.path.join(root, "meta.json")) and not os.path.exists(os.path.join(root, "manifest.json"))
    tub = (_version_1 if is_old else _version_2)(root)
    indexes = sorted(tub.records.keys() - tub.deleted)
    if not indexes:
        raise NoRecords(f"The tub {shown(path)} has no records that are whole and not deleted. Record into it first.")
    kept = [tub.records[index] for index in indexes]

    def where(row: int) -> str:
        return shown(kept[row][1]) + (f", line {kept[row][2]}" if kept[row][2] else "")

    values = records.as_columns([record for record, _, _ in kept])
    columns: dict[str, Column] = {}
    for name in sorted(values, key=lambda name: name != _CAMERA):
        kind, first = tub.types.get(name), next((each for each in values[name] if each is not None), None)
        if isinstance(first, str) and has_image_extension(first):
            names = column_types.as_text(values[name])
            columns[name] = path_repair.by_base_name(name, names, os.path.realpath(root), tub.images, where)
        elif kind == "str" or name == "_session_id":
            columns[name] = column_types.texts(name, column_types.as_text(values[name]), where)
        elif first is not None:
            column = column_types.from_json(name, values[name], where, float if kind == "float" else None)
            columns[f"source_{name}" if name == "index" else name] = column
    sessions = np.array(column_types.as_text(values.get("_session_id", [None] * len(kept))))
    starts = (np.diff(indexes) != 1) | (sessions[1:] != sessions[:-1])
    episodes = np.cumsum([0, *starts], dtype=np.int64)
    # All tubs use the same file names, so splits hash an episode's start time, or else its whole first record.
    firsts = [kept[row][0] for row in np.flatnonzero([True, *starts])]
    marks = [json.dumps(each.get("_timestamp_ms") or each, sort_keys=True).encode() for each in firsts]
    catalog = Catalog.of(columns | {"episode": episodes})
    return dataclasses.replace(catalog, episode_keys=hashing.of_names([marks])[episodes])


def _record(line: str) -> dict[str, Any] | None:
    """Parses a record. Returns None unless it is complete JSON that names an image or is marked `__empty__`."""
    try:
        record, end = _decode(line := line.strip())
    except (ValueError, RecursionError):
        return None
    if type(record) is not dict or end < len(line):
        return None
    if str(record.get(_CAMERA)).endswith(".jpg") or "__empty__" in record:
        return record
    return record if any(type(each) is str and has_image_extension(each) for each in record.values()) else None


def _numbered(root: str, pattern: re.Pattern[str]) -> list[tuple[int, str]]:
    return sorted((int(found[1]), name) for name in walking.entries(root) if (found := pattern.fullmatch(name)))


def _version_2(root: str) -> _Tub:
    manifest = os.path.join(root, "manifest.json")
    parts = [value for _, value in records.values(manifest, text.read(manifest), _SPACE)]
    try:
        contents = parts[4]
        tub = _Tub("images/", dict(zip(parts[0], parts[1], strict=False)), set(contents.get("deleted_indexes", ())))
        named = [os.path.basename(name) for name in contents["paths"]]
    except (LookupError, TypeError, AttributeError):
        raise DataError(
            f"{shown(manifest)} is damaged: its five lines should be the inputs, their types, two of metadata, and "
            'an object with "paths" and "deleted_indexes". Restore it, or copy one from another tub.'
        ) from None
    # After a power cut, the manifest may not know of the last catalog yet.
    for name in dict.fromkeys([*named, *(name for _, name in _numbered(root, _CATALOG))]):
        path, bad, again = os.path.join(root, name), [], []
        if not os.path.exists(path):
            account.doubt(
                f"{shown(path)} does not exist, though the tub's manifest lists it. Its records are left out."
            )
            continue
        before = len(tub.records)
        for number, line in enumerate(text.read(path).split("\n"), 1):
            record = _record(line)
            if record and "__empty__" in record:
                continue
            if record and type(index := record.get("_index")) is int and abs(index) < 2**62:
                if index in tub.records:
                    again.append(number)
                tub.records[index] = record, path, number
            elif line.strip():
                bad.append(number)
        account.found(len(tub.records) - before)
        if bad:
            account.doubt(
                f"{shown(path)} is damaged in {_lines(bad)}, as after a power cut. Those records are left out."
            )
        if again:
            account.doubt(
                f"{shown(path)} repeats an _index in {_lines(again)}. The later record has the image, and is used."
            )
    return tub


def _lines(numbers: list[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {listed(numbers)}"


def _version_1(root: str) -> _Tub:
    def contents(name: str, kind: type) -> Any:
        path = os.path.join(root, name)
        parts = [value for _, value in records.values(path, text.read(path), _SPACE)]
        if len(parts) != 1 or type(parts[0]) is not kind:
            raise DataError(f"{shown(path)} is damaged: it should hold one JSON {kind.__name__}. Restore it.")
        return parts[0]

    meta = contents("meta.json", dict)
    excluded = contents("exclude.json", list) if os.path.exists(os.path.join(root, "exclude.json")) else []
    try:
        tub = _Tub("", dict(zip(meta.get("inputs", ()), meta.get("types", ()), strict=False)), set(map(int, excluded)))
    except (TypeError, ValueError):
        raise DataError(f"meta.json or exclude.json in {shown(root)} is damaged. Restore it.") from None
    bad = []
    for index, name in _numbered(root, _RECORD):
        if index not in tub.deleted:
            path = os.path.join(root, name)
            if not (record := _record(text.read(path))):
                bad.append(name)
            elif "__empty__" not in record:
                tub.records[index] = record | {"_index": index}, path, 0
                account.found(1)
    if bad:
        account.doubt(f"In {shown(root)}, these records are damaged and left out: {listed(bad)}.")
    return tub
