"""A catalog as bytes, for our own daemon or for a client. This is no stored format."""

import json
import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog, Column
from feedline.core.files import Files, Home
from feedline.core.texts import Texts

Bytes = NDArray[np.uint8]
_LENGTH = struct.Struct("<q")


def packed(catalog: Catalog) -> list[Bytes]:
    """Pieces to be laid end to end. Most are views of the catalog's own memory."""
    arrays: list[NDArray[Any]] = []

    def described(column: Column | None) -> Any:
        if isinstance(column, Files):
            homes = [[os.fsdecode(home.path), os.fsdecode(home.origin), home.edition] for home in column.homes]
            return ["files", homes, described(column.names), described(column.places), column.is_loose, column.aliases]
        if isinstance(column, Texts):
            return ["texts", described(column.packed), described(column.starts), column.digest]
        if column is None:
            return None
        arrays.append(column)
        return ["array", column.dtype.str, column.shape]

    columns = {name: described(column) for name, column in catalog.columns.items()}
    header = json.dumps([columns, catalog.classes, described(catalog.episode_keys)]).encode()
    pieces = [np.frombuffer(_LENGTH.pack(len(header)) + header, np.uint8)]
    pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
    return [each for piece in pieces for each in (piece, np.zeros(-len(piece) % 8, np.uint8))]


def part(pieces: list[Bytes], start: int, most: int) -> bytes:
    def slices(skip: int, left: int) -> Iterator[Bytes]:
        for piece in pieces:
            yield (taken := piece[skip : skip + left])
            skip, left = max(0, skip - len(piece)), left - len(taken)

    return b"".join(each.data for each in slices(start, most))


def unpacked(data: Bytes) -> Catalog:
    """Its arrays are views of `data`."""
    end = _LENGTH.size + _LENGTH.unpack_from(data.data)[0]
    columns, classes, episode_keys = json.loads(data[_LENGTH.size : end].tobytes())

    def rebuilt(description: Any) -> Any:
        nonlocal end
        match description:
            case ["files", homes, names, places, is_loose, aliases]:
                homes = tuple(Home(os.fsencode(path), os.fsencode(origin), edition) for path, origin, edition in homes)
                return Files(homes, rebuilt(names), rebuilt(places), is_loose, tuple(aliases))
            case ["texts", text, starts, digest]:
                return Texts(rebuilt(text), rebuilt(starts), digest)
            case ["array", kind, shape]:
                start = end + -end % 8
                end = start + int(np.prod(shape)) * np.dtype(kind).itemsize
                return data[start:end].view(kind).reshape(shape)
        return None

    return Catalog({name: rebuilt(each) for name, each in columns.items()}, classes, rebuilt(episode_keys))
