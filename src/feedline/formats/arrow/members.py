"""A table's index: the table with each embedded file replaced by its name and its place."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feedline.core.files import ABSENT, WHOLE_FILE, Home
from feedline.formats import signatures
from feedline.formats.arrow import schemas

Places = NDArray[np.int64]
"""Each value's home, offset and length."""
Locate = Callable[[pa.Buffer], tuple[int, int]]
"""Returns the home and the offset at which a buffer's bytes are, after copying them there if need be."""
PLACE = ("home", "offset", "length")
_PROBES = 16
_LOOKS, _LEFT_OUT = b"looks like", b"left out"


class Index(NamedTuple):
    name: str
    """The file or the object, for messages."""
    table: pa.Table
    homes: Sequence[Home]


class Embedded(NamedTuple):
    places: Places
    paths: pa.ChunkedArray | None
    looks_like_images: bool


def child(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray | None:
    """A field of a column of structs, or None if it has no such field."""
    return None if pa.types.is_null(schemas.child_type(column.type, name)) else pc.struct_field(column, [name])


def contents(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The bytes of one of the `schemas.file_columns`."""
    values = child(column, "bytes") if pa.types.is_struct(column.type) else column
    return pa.chunked_array([pa.nulls(len(column), pa.binary())]) if values is None else values


def places_of(chunks: Iterable[pa.Array], locate: Locate) -> Places:
    found = [np.empty((0, 3), np.int64)]
    for chunk in filter(len, chunks):
        values = chunk if chunk.type == pa.binary() else chunk.cast(pa.large_binary())
        _, offsets, data = values.buffers()
        kind = np.int32 if values.type == pa.binary() else np.int64
        ends = np.frombuffer(offsets, kind, values.offset + len(values) + 1)[values.offset :].astype(np.int64)
        home, start = locate(data[ends[0] : ends[-1]]) if ends[-1] > ends[0] else (0, 0)
        lengths = np.where(values.is_null().to_numpy(zero_copy_only=False), ABSENT, np.diff(ends))
        found.append(np.stack([np.full(len(values), home), ends[:-1] - ends[0] + start, lengths], 1))
    return np.concatenate(found)


def probed(places: Places) -> list[int]:
    """Some rows that have bytes, from all over the column."""
    rows = np.flatnonzero(places[:, 2] > 0)
    return list(map(int, rows[:: len(rows) // _PROBES + 1]))


def of_table(table: pa.Table, locate: Locate) -> pa.Table:
    """Indexes a table that is in memory or mapped."""
    embedded = {}
    for name in schemas.file_columns(table.schema):
        values = contents(table[name])
        places = places_of(values.chunks, locate)
        looks = any(signatures.is_an_image(values[row].as_py()) for row in probed(places))
        embedded[name] = Embedded(places, child(table[name], "path"), looks)
    return assembled(table.schema, table.num_rows, table, embedded)


def assembled(schema: pa.Schema, rows: int, others: pa.Table, embedded: Mapping[str, Embedded]) -> pa.Table:
    """`others` has the usable columns. Any other column becomes nulls, and keeps only the name of its type."""
    fields, columns = [], []
    for field in schema:
        if field.name in embedded:
            column, looks = _members(embedded[field.name]), embedded[field.name].looks_like_images
            field = pa.field(field.name, column.type, metadata={_LOOKS: b"images" * looks})
        elif schemas.is_usable(field.type):
            column = others[field.name]
        else:
            column, field = pa.nulls(rows), pa.field(field.name, pa.null(), metadata={_LEFT_OUT: str(field.type)})
        fields.append(field)
        columns.append(column)
    table = pa.Table.from_arrays(columns, schema=pa.schema(fields, schema.metadata))
    table.validate(full=True)
    return table


def _members(embedded: Embedded) -> pa.StructArray:
    """Names each file. The fingerprint and the splits depend on these names, so they must never change.

    A file is named by its `path` if each has its own, and otherwise by its row and its size. The size tells the same
    row of different shards apart, even when they are renamed.
    """
    places = embedded.places.copy()
    paths = [None] * len(places) if embedded.paths is None else embedded.paths.to_pylist()
    own = [path for path, length in zip(paths, places[:, 2].tolist(), strict=True) if length >= 0]
    are_named = len(set(own)) == len(own) and all(path and "\0" not in path and "://" not in path for path in own)
    names = []
    for row, (path, length) in enumerate(zip(paths, places[:, 2].tolist(), strict=True)):
        if length < 0 and path:
            places[row, 2] = WHOLE_FILE
        elif length < 0:
            path = f"row {row}"
        elif not are_named:
            path = f"row {row} ({length} bytes)"
        names.append(path)
    return pa.StructArray.from_arrays([pa.array(names, pa.large_string()), *map(pa.array, places.T)], ["name", *PLACE])


def has_members(field: pa.Field) -> bool:
    return _LOOKS in (field.metadata or ())


def looks_like_images(field: pa.Field) -> bool:
    return bool((field.metadata or {}).get(_LOOKS))


def type_left_out(field: pa.Field) -> str:
    return str((field.metadata or {}).get(_LEFT_OUT, b"").decode())
