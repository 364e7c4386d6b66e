"""Serializes a catalog for our own daemon or for a client. The format is never stored, so it may change."""

import json
import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog, Column, TerminalStates
from feedline.core.files import Files, Home
from feedline.core.members import Members
from feedline.core.ragged import Ragged
from feedline.core.recording import Recording
from feedline.core.texts import Texts

Bytes = NDArray[np.uint8]
_LENGTH = struct.Struct("<q")


def packed(catalog: Catalog) -> list[Bytes]:
    """Returns byte arrays to be concatenated. Most are views of the catalog's own memory."""
    arrays: list[NDArray[Any]] = []

    def described(column: Catalog | Column | None) -> Any:
        if isinstance(column, Catalog):
            columns = {name: described(each) for name, each in column.columns.items()}
            keys = described(column.episode_keys)
            finals = [described(column.finals.states), described(column.finals.of_row)] if column.finals else []
            recording = column.recording and column.recording._replace(stats=dict(column.recording.stats))
            return ["catalog", columns, column.classes, keys, recording, *finals]
        if isinstance(column, Files):
            homes = _described_homes(column.homes)
            settings = column.is_loose, column.aliases, column.is_mask, column.is_of_videos
            return ["files", homes, described(column.names), described(column.places), *settings]
        if isinstance(column, Members):
            return ["members", _described_homes(column.homes), described(column.places), column.suffix, column.encoding]
        if isinstance(column, Ragged):
            about = column.content, column.space, column.is_on_request
            return ["ragged", described(column.values), described(column.starts), *about]
        if isinstance(column, Texts):
            return ["texts", described(column.packed), described(column.starts), column.digest]
        if column is None:
            return None
        arrays.append(column)
        return ["array", column.dtype.str, column.shape]

    header = json.dumps(described(catalog)).encode()
    pieces = [np.frombuffer(_LENGTH.pack(len(header)) + header, np.uint8)]
    pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
    arrays.clear()  # `described` is in a reference cycle, which would keep them until the next garbage collection.
    return [each for piece in pieces for each in (piece, np.zeros(-len(piece) % 8, np.uint8))]


def _described_homes(homes: tuple[Home, ...]) -> list[Any]:
    return [[each if isinstance(each, int) else os.fsdecode(each) for each in home] for home in homes]


def _rebuilt_homes(described: list[Any]) -> tuple[Home, ...]:
    return tuple(
        Home(os.fsencode(path), os.fsencode(origin), edition, os.fsencode(header), os.fsencode(sequence))
        for path, origin, edition, header, sequence in described
    )


def _rebuilt_recording(described: list[Any] | None) -> Recording | None:
    return Recording._make(tuple(each) if isinstance(each, list) else each for each in described) if described else None


def part(pieces: list[Bytes], start: int, most: int) -> bytes:
    def slices(skip: int, left: int) -> Iterator[Bytes]:
        for piece in pieces:
            yield (taken := piece[skip : skip + left])
            skip, left = max(0, skip - len(piece)), left - len(taken)

    return b"".join(each.data for each in slices(start, most))


def unpacked(data: Bytes) -> Catalog:
    """Rebuilds a catalog whose arrays are views of `data`."""
    end = _LENGTH.size + _LENGTH.unpack_from(data.data)[0]

    def rebuilt(description: Any) -> Any:
        nonlocal end
        match description:
            case ["catalog", columns, classes, keys, recording, *finals]:
                columns = {name: rebuilt(each) for name, each in columns.items()}
                keys, states = rebuilt(keys), TerminalStates(*map(rebuilt, finals)) if finals else None
                return Catalog(columns, classes, keys, states, _rebuilt_recording(recording))
            case ["files", homes, names, places, is_loose, aliases, *kinds]:
                homes = _rebuilt_homes(homes)
                return Files(homes, rebuilt(names), rebuilt(places), is_loose, tuple(aliases), *kinds)
            case ["members", homes, places, suffix, encoding]:
                return Members(_rebuilt_homes(homes), rebuilt(places), suffix, encoding)
            case ["ragged", values, starts, *about]:
                return Ragged(rebuilt(values), rebuilt(starts), *about)
            case ["texts", text, starts, digest]:
                return Texts(rebuilt(text), rebuilt(starts), digest)
            case ["array", kind, shape]:
                start = end + -end % 8
                end = start + int(np.prod(shape)) * np.dtype(kind).itemsize
                return data[start:end].view(kind).reshape(shape)
        return None

    catalog: Catalog = rebuilt(json.loads(data[_LENGTH.size : end].tobytes()))
    return catalog
