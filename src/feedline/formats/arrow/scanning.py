"""Indexing one local Parquet or Arrow file. Images that it has compressed are unpacked, a few at a time."""

import contextlib
import functools
import mmap
import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.core.errors import DataError, shown
from feedline.core.files import LFS_POINTER
from feedline.formats import signatures
from feedline.formats.arrow import members, pages, schemas
from feedline.formats.arrow.members import Embedded, Places
from feedline.formats.arrow.thrift import Unexpected

IN_PLACE, UNPACKED = 0, 1
"""The homes of an indexed file's members."""
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_BUFFER_BYTES, _BATCH_BYTES, _MAX_BATCH_ROWS = 1 << 20, 4 << 20, 256


@contextlib.contextmanager
def naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        why = shown(str(error).strip().rstrip(".")[:200])
        raise DataError(f"{shown(path)} is cut short or damaged ({why}). Copy or download it again.") from None


def is_parquet(file: BinaryIO, path: str) -> bool:
    """Raises `DataError` if the file is no Arrow file either."""
    file.seek(0)
    start = file.read(64)
    if start.startswith(LFS_POINTER):
        raise DataError(f'{shown(path)} is a Git LFS pointer, not the file itself. Run "git lfs pull".')
    if not start.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM)):
        what = f"starts with {start[:12]!r}" if start else "is empty"
        raise DataError(f"{shown(path)} is no Parquet or Arrow file: it {what}. Copy or download it again.")
    file.seek(0)
    return start.startswith(_PARQUET)


def parquet_file(file: BinaryIO) -> pq.ParquetFile:
    """With a buffer, PyArrow reads a page at a time, and not a row group's whole column."""
    return pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)


def schema_of(file: BinaryIO, path: str) -> pa.Schema:
    if is_parquet(file, path):
        return checked(parquet_file(file).schema_arrow, path)
    opener = pa.ipc.open_stream if file.read(4) == _ARROW_STREAM else pa.ipc.open_file
    file.seek(0)
    return checked(opener(file).schema, path)


def checked(schema: pa.Schema, path: str) -> pa.Schema:
    """Raises `ValueError` if a name is not UTF-8, which PyArrow notices only when it is asked for that name."""
    fields = list(schema)
    while fields:
        field = fields.pop()
        fields += [field.type.field(at) for at in range(field.type.num_fields)]
        field.name.encode()
    if twice := [name for name in schema.names if len(schema.get_all_field_indices(name)) > 1]:
        raise DataError(f"{shown(path)} has two columns named {twice[0]!r}. Rename one.")
    return schema


class Scan:
    """`unpacked` returns the open file to unpack into, and is called only if that is needed."""

    def __init__(self, file: BinaryIO, path: str, unpacked: Callable[[], BinaryIO], tick: Callable[[], None]) -> None:
        self._file, self._path, self._unpacked, self._tick = file, path, unpacked, tick
        self._read, self._size = functools.partial(os.pread, file.fileno()), os.fstat(file.fileno()).st_size

    @functools.cached_property
    def _footer(self) -> dict[int, Any]:
        with contextlib.suppress(Unexpected):
            return pages.footer_of(self._read, self._size)
        return {}

    def index(self, files_only: bool = False) -> pa.Table:
        """With `files_only`, the columns of a Parquet file that embed no files are not read."""
        with naming_damage(self._path):
            return self._of_parquet(files_only) if is_parquet(self._file, self._path) else self._of_arrow()

    def _unpack(self, data: pa.Buffer) -> tuple[int, int]:
        self._tick()
        offset = self._unpacked().tell()
        self._unpacked().write(data)
        return UNPACKED, offset

    def _looks_like_images(self, places: Places) -> bool:
        for home, offset, length in places[members.probed(places)].tolist():
            file = self._unpacked() if home == UNPACKED else self._file
            file.flush()
            if signatures.is_an_image(os.pread(file.fileno(), min(length, signatures.LENGTH), offset)):
                return True
        return False

    def _of_parquet(self, files_only: bool) -> pa.Table:
        parquet = parquet_file(self._file)
        schema, embedding = parquet.schema_arrow, schemas.file_columns(parquet.schema_arrow)
        checked(schema, self._path)
        schema = pa.schema(map(schema.field, embedding), schema.metadata) if files_only else schema
        with_paths = [
            name for name in embedding if schemas.is_text(schemas.child_type(schema.field(name).type, "path"))
        ]
        wanted = [field.name for field in schema if schemas.is_usable(field.type)] + [f"{n}.path" for n in with_paths]
        others, rows = parquet.read(wanted, use_threads=False), parquet.metadata.num_rows
        groups = range(parquet.num_row_groups)
        if rows != sum(parquet.metadata.row_group(group).num_rows for group in groups) or others.num_rows != rows:
            raise ValueError("its row counts disagree")
        leaves, embedded = [parquet.schema.column(at).path for at in range(len(parquet.schema))], {}
        for name in embedding:
            leaf = leaves.index(f"{name}.bytes" if pa.types.is_struct(schema.field(name).type) else name)
            places = np.concatenate([np.empty((0, 3), np.int64), *(self._of_chunk(parquet, g, leaf) for g in groups)])
            paths = members.child(others[name], "path") if name in with_paths else None
            embedded[name] = Embedded(places, paths, self._looks_like_images(places))
        return members.assembled(schema, rows, others, embedded)

    def _of_chunk(self, parquet: pq.ParquetFile, group: int, leaf: int) -> Places:
        self._tick()
        rows, column = parquet.metadata.row_group(group).num_rows, parquet.schema.column(leaf)
        at_once = 1
        # PyArrow decides whether what our parser does not expect is compressed, rare or damaged.
        with contextlib.suppress(Unexpected):
            at_once += _BATCH_BYTES * rows // max(1, pages.uncompressed_bytes(self._footer, group, leaf))
            chunk = pages.Chunk(*pages.extent(self._footer, group, leaf), rows, column.max_definition_level)
            if chunk.end <= self._size:
                return np.insert(pages.spans_of(self._read, chunk), 0, IN_PLACE, axis=1)
        batches = parquet.iter_batches(min(max(1, at_once), _MAX_BATCH_ROWS), [group], [column.path], use_threads=False)
        values = (members.contents(pa.chunked_array([batch[0]])).chunks for batch in batches)
        places = members.places_of((chunk for chunks in values for chunk in chunks), self._unpack)
        pa.default_memory_pool().release_unused()  # It would keep the pages' memory, and take more for the next ones.
        if len(places) != rows:
            raise ValueError("its row counts disagree")
        return places

    def _of_arrow(self) -> pa.Table:
        whole = pa.py_buffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))

        def locate(data: pa.Buffer) -> tuple[int, int]:
            offset = data.address - whole.address
            return (IN_PLACE, offset) if 0 <= offset <= whole.size - data.size else self._unpack(data)

        schema, batches = _batches(whole)
        checked(schema, self._path)
        embedding, usable = schemas.file_columns(schema), [each for each in schema if schemas.is_usable(each.type)]
        places = {name: [np.empty((0, 3), np.int64)] for name in embedding}
        paths, others, rows = {name: list[Any]() for name in embedding}, [], 0
        for batch in batches:
            self._tick()
            batch.validate(full=True)
            for name in embedding:
                column = pa.chunked_array([batch[name]])
                places[name].append(members.places_of(members.contents(column).chunks, locate))
                if (found := members.child(column, "path")) is not None and schemas.is_text(found.type):
                    paths[name] += found.chunks
            others.append(batch.select([field.name for field in usable]))
            rows += batch.num_rows
        embedded = {}
        for name in embedding:
            joined, own = np.concatenate(places[name]), pa.chunked_array(paths[name]) if paths[name] else None
            embedded[name] = Embedded(joined, own, self._looks_like_images(joined))
        return members.assembled(schema, rows, pa.Table.from_batches(others, pa.schema(usable)), embedded)


def _batches(whole: pa.Buffer) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Uncompressed batches are views of `whole`."""
    source, options = pa.BufferReader(whole), pa.ipc.IpcReadOptions(use_threads=False)
    if whole[: len(_ARROW_FILE)].to_pybytes() == _ARROW_FILE:
        file = pa.ipc.open_file(source, options=options)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pa.ipc.open_stream(source, options=options)

    def to_the_end() -> Iterator[pa.RecordBatch]:
        end = source.tell()
        for batch in stream:
            end = source.tell()
            yield batch
        # PyArrow takes the end of the file, or zeros, for the end of the stream, and so would miss the batches after.
        if whole.size - end != 8 or whole[end:].to_pybytes() != _ARROW_STREAM + bytes(4):
            raise ValueError("its last batch is not followed by the end marker")

    return stream.schema, to_the_end()
