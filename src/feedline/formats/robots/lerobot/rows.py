"""The rows of the data files, end to end. Cameras' columns are not read."""

import functools
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.errors import DataError, shown, shown_bytes
from feedline.formats.arrow import scanning, schemas, values
from feedline.formats.robots.lerobot import columns, threads
from feedline.formats.robots.lerobot.info import Feature, Info
from feedline.formats.robots.lerobot.problems import Problems
from feedline.storage.indexes import Tick
from feedline.storage.opening import opened

_BYTES_AT_ONCE, _FILES_AT_ONCE = 2 << 20, 32
_MOST_VALUES_IN_A_ROW = 1 << 15
_UNEVEN = "Columns that lack a value or change their shape are left out: {}. Correct those files."


class DataFile(NamedTuple):
    name: str
    rows: int
    cameras: dict[str, pa.DataType]


class Rows(NamedTuple):
    files: list[DataFile]
    numbers: dict[str, NDArray[Any]]
    """It has every bookkeeping column, with -1 or NaN where no value is given."""
    texts: dict[str, pa.ChunkedArray]

    @property
    def starts(self) -> NDArray[np.int64]:
        """Each file's first row, and then the number of rows."""
        return np.cumsum([0, *(file.rows for file in self.files)])


class _Growing:
    """Arrays end to end. A bytearray grows without a copy, where concatenating would need twice the memory."""

    def __init__(self, like: NDArray[Any]) -> None:
        self._data, self._dtype, self.shape = bytearray(), like.dtype, like.shape[1:]

    def add(self, more: NDArray[Any]) -> None:
        if (wider := np.promote_types(self._dtype, more.dtype)) != self._dtype:
            self._data, self._dtype = bytearray(self.array().astype(wider).data), wider
        self._data += np.ascontiguousarray(more, wider).data

    def array(self) -> NDArray[Any]:
        return np.frombuffer(self._data, self._dtype).reshape(-1, *self.shape)


class _Choice:
    """A file's cameras, and the columns to read. Neighbouring files nearly always have the same."""

    def __init__(self, info: Info) -> None:
        self._features, self._schema = info.features, pa.schema([])
        self.cameras, self.wanted = dict[str, pa.DataType](), list[str]()

    def update(self, schema: pa.Schema, path: str) -> None:
        if schema.equals(self._schema):
            return
        embedding = schemas.file_columns(scanning.checked(schema, path))
        self._schema, self.cameras, self.wanted = schema, {}, []
        for field in schema:
            name, feature = field.name, self._features.get(field.name, Feature())
            if columns.holds_frames(name, field.type, feature, name in embedding):
                self.cameras[name] = field.type
            elif not schemas.is_usable(field.type):
                account.note(f"The column {name!r} is left out, since a batch cannot hold its type.")
            elif not (feature.dtype == "video" or name.startswith("__index_level_") or _is_too_wide(feature)):
                self.wanted.append(name)


def read(info: Info, names: list[str], problems: Problems, tick: Tick) -> Rows:
    files: list[DataFile] = []
    numbers: dict[str, _Growing] = {}
    texts: dict[str, list[pa.Array]] = {}
    uneven: dict[str, str] = {}
    for parts, errors in threads.each(functools.partial(_of_files, info), _in_groups(info, names), tick):
        for name, error in errors.items():
            problems.add_error("Data files that cannot be read are left out: {}.", name, error)
        for part in parts:
            if not files:
                numbers = {name: _Growing(each) for name, each in part.numbers.items()}
                texts = {name: [] for name in part.texts}
            files += part.files
            odd = {*numbers} ^ {*part.numbers} | {*texts} ^ {*part.texts}
            odd |= {name for name in numbers.keys() - odd if numbers[name].shape != part.numbers[name].shape[1:]}
            for name in sorted(odd):
                uneven.setdefault(name, f"{name!r}, which differs in {files[0].name} and {part.files[0].name}")
                numbers.pop(name, None), texts.pop(name, None)
            for name, growing in numbers.items():
                growing.add(part.numbers[name])
            for name, chunks in texts.items():
                chunks += part.texts[name].chunks
            account.found(sum(file.rows for file in part.files))
    pa.default_memory_pool().release_unused()
    found = Rows(files, {name: each.array() for name, each in numbers.items()}, {})
    found.texts.update({name: pa.chunked_array(chunks) for name, chunks in texts.items()})
    _report_left_out(info, found, uneven, problems)
    return found


def _report_left_out(info: Info, rows: Rows, uneven: dict[str, str], problems: Problems) -> None:
    for case in uneven.values():
        problems.add(_UNEVEN, shown(case))
    known = {*rows.numbers, *rows.texts, *uneven, *(name for file in rows.files for name in file.cameras)}
    for name, feature in info.features.items() if rows.files else ():
        if name in known or feature.dtype in ("image", "video", "language"):
            continue
        if _is_too_wide(feature):
            size = shown_bytes(4 * math.prod(feature.shape))
            problems.add("Columns too wide to keep in memory are left out: {}.", f"{name!r}, of about {size} a row")
        else:
            problems.add("Features that the data files lack, or hold in uneven lists, are left out: {}.", repr(name))


def _is_too_wide(feature: Feature) -> bool:
    return math.prod(feature.shape) > _MOST_VALUES_IN_A_ROW


def _in_groups(info: Info, names: list[str]) -> Iterator[list[str]]:
    """Converting a column costs more than reading a small file's part of it, so several are converted at once."""
    group, size = [], 0
    for name in names:
        group.append(name)
        size += os.path.getsize(info.path(name))
        if size >= _BYTES_AT_ONCE or len(group) == _FILES_AT_ONCE:
            yield group
            group, size = [], 0
    yield group


def _of_files(info: Info, names: list[str]) -> tuple[list[Rows], dict[str, DataError]]:
    found, errors, choice = [], {}, _Choice(info)
    for name in names:
        with opened(path := info.path(name)) as file:
            try:
                with scanning.naming_damage(path):
                    scanning.is_parquet(file, path)
                    found.append(_of_file(name, path, choice))
            except DataError as error:
                errors[name] = error
    alike = itertools.groupby((each for each in found if each[0].rows), lambda each: each[1].schema)
    return [_converted(info, *zip(*group, strict=True)) for _, group in alike], errors


def _of_file(name: str, path: str, choice: _Choice) -> tuple[DataFile, pa.Table]:
    with pa.OSFile(os.fsencode(path)) as file:
        parquet = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
        choice.update(parquet.schema_arrow, path)
        table = parquet.read(choice.wanted, use_threads=False)
    table.validate(full=True)
    if table.num_rows != parquet.metadata.num_rows:
        raise ValueError("its row counts disagree")
    return DataFile(name, table.num_rows, choice.cameras), table


def _converted(info: Info, files: tuple[DataFile, ...], tables: tuple[pa.Table, ...]) -> Rows:
    table, rows = pa.concat_tables(tables), Rows(list(files), {}, {})
    for name, column in zip(table.column_names, table.columns, strict=True):
        if schemas.is_text(column.type) and name not in columns.BOOKKEEPING:
            rows.texts[name] = values.plain(column)
        elif (array := columns.of(name, column, info.features.get(name, Feature()))) is not None:
            rows.numbers[name] = array
    count = sum(file.rows for file in files)
    rows.numbers.update(
        {name: columns.not_given(name, count) for name in columns.BOOKKEEPING if name not in rows.numbers}
    )
    return rows
