"""A file's index, which is made once and kept in the cache folder with whatever had to be downloaded or unpacked."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from feedline.core import urls
from feedline.core.errors import DataError, shown
from feedline.formats.arrow import members, scanning, schemas
from feedline.formats.arrow.members import Index
from feedline.storage import filesystem, homes, unpacking
from feedline.storage.opening import opened

_KIND = "table-1"
"""The name and version of the cached folder, which holds the files below. Only the first is always there."""
_INDEX, _DOWNLOAD, _UNPACKED = "index.arrows", "download", "unpacked"


def schema_of(path: str) -> pa.Schema:
    with (filesystem.binary if urls.is_url(path) else opened)(path) as file, scanning.naming_damage(path):
        return scanning.schema_of(file, path)


def index_of(path: str, files_only: bool = False) -> Index:
    home = homes.of_file(path)  # This comes first, so that a change during the scan makes the offsets invalid.
    if not urls.is_url(path) and not schemas.file_columns(schema_of(path)):
        return Index(path, _in_place(path, files_only, None), [])
    try:
        folder = Path(unpacking.once(path, _KIND + "-files" * files_only, functools.partial(_fill, path, files_only)))
    except unpacking.NoRoom as error:
        if urls.is_url(path):
            raise
        return Index(path, _in_place(path, files_only, error), [home])
    try:
        table = pa.ipc.open_stream((folder / _INDEX).read_bytes()).read_all()
        table.validate(full=True)
        used = _homes_of(table)
        if scanning.IN_PLACE in used and homes.needs_a_copy(path):
            home = homes.of_copy(home, folder / _DOWNLOAD)
        unpacked = homes.of_copy(home, folder / _UNPACKED) if scanning.UNPACKED in used else home
    except (OSError, pa.ArrowException):
        raise DataError(f"The cached index of {shown(path)} is damaged. Delete {shown(folder)}.") from None
    return Index(path, table, [home, unpacked])


def column_of(path: str, name: str) -> pa.Table:
    """A table with just this column, or with none if the file lacks it. A local Parquet file is not indexed for it."""
    if not urls.is_url(path):
        with opened(path) as file, scanning.naming_damage(path):
            if scanning.is_parquet(file, path):
                return scanning.parquet_file(file).read([name], use_threads=False)
    table = index_of(path).table
    return table.select([name] if name in table.column_names else [])


def _homes_of(table: pa.Table) -> set[int]:
    used = set()
    for field in filter(members.has_members, table.schema):
        home, length = (pc.struct_field(table[field.name], part).to_numpy() for part in ("home", "length"))
        used |= set(home[length >= 0].tolist())
    return used


def _in_place(path: str, files_only: bool, no_room: DataError | None) -> pa.Table:
    """Indexes without the cache folder, which only compressed images cannot do without."""

    def refuse() -> BinaryIO:
        assert no_room is not None
        raise no_room

    with opened(path) as file:
        return scanning.Scan(file, path, refuse, lambda: None).index(files_only)


def _fill(path: str, files_only: bool, folder: Path, tick: Callable[[], None]) -> None:
    """A URL is downloaded even if it will be read in place, since each image's length lies next to that image."""
    folder.mkdir()
    if is_remote := urls.is_url(path):
        homes.download(path, folder / _DOWNLOAD, tick)
    with contextlib.ExitStack() as files:
        source = files.enter_context(open(folder / _DOWNLOAD if is_remote else path, "rb"))
        unpacked = functools.cache(lambda: files.enter_context(open(folder / _UNPACKED, "w+b")))
        table = scanning.Scan(source, path, unpacked, tick).index(files_only)
    with open(folder / _INDEX, "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    if is_remote and not (scanning.IN_PLACE in _homes_of(table) and homes.needs_a_copy(path)):
        os.unlink(folder / _DOWNLOAD)
