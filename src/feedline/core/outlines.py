"""Instance masks as bytes. A row is its objects' outlines end to end, so they need no Python object until one is drawn.

An outline is little-endian. It starts with its kind and the number of bytes that follow, as two uint32. Then come

- for polygons, their count and how many coordinates each has, as uint32, and then all x and y as float32;
- for run lengths, the mask's height and width and the runs, as uint32;
- for compressed run lengths, the height and width, and then COCO's string.

Tables can be pickled, so a kind's layout never changes. A new layout gets a new kind.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample

Row = bytes | memoryview | NDArray[np.uint8]
Polygons = list[NDArray[np.float32]]
"""Each is (corners, 2). The mask is their union."""
_POLYGONS, _RUNS, _COMPRESSED = 1, 2, 3
_HEADER = struct.Struct("<II")
_DAMAGED = "has an instance mask whose run lengths do not add up to its size"


class Runs(NamedTuple):
    height: int
    width: int
    lengths: NDArray[Any]
    """Runs of zeros and of ones in turn, down the columns from the top left."""


def of_polygons(polygons: Sequence[Sequence[float]]) -> bytes:
    """Each polygon is x, y, x, y and so on. With none, the mask is empty."""
    if len(polygons) == 1:  # By far the commonest case, and several times faster.
        return _packer_of_one(len(polygons[0]))(*polygons[0])
    counts = [len(polygons), *map(len, polygons)]
    flat = list(itertools.chain.from_iterable(polygons))
    size = 4 * (len(counts) + len(flat))
    return struct.pack(f"<{2 + len(counts)}I{len(flat)}f", _POLYGONS, size, *counts, *flat)


@functools.lru_cache(1024)
def _packer_of_one(count: int) -> Callable[..., bytes]:
    return functools.partial(struct.Struct(f"<4I{count}f").pack, _POLYGONS, 8 + 4 * count, 1, count)


def of_runs(height: int, width: int, runs: Sequence[int] | str) -> bytes:
    if isinstance(runs, str):
        data = runs.encode()
        return struct.pack("<4I", _COMPRESSED, 8 + len(data), height, width) + data
    return struct.pack(f"<{4 + len(runs)}I", _RUNS, 8 + 4 * len(runs), height, width, *runs)


EMPTY = of_polygons([])


def _parts(row: Row) -> Iterator[tuple[int, memoryview]]:
    data, at = (row.data if isinstance(row, np.ndarray) else memoryview(row)), 0
    while at < len(data):
        kind, size = _HEADER.unpack_from(data, at)
        at += _HEADER.size + size
        yield kind, data[at - size : at]


def count(row: Row) -> int:
    return sum(1 for _ in _parts(row))


def decoded(row: Row, chosen: Sequence[int] | NDArray[np.integer[Any]] | None = None) -> list[Polygons | Runs]:
    """Returns the outlines at these positions, or all. Raises `BadSample` if one's run lengths are damaged."""
    parts = list(_parts(row))
    return [_outline(*parts[at]) for at in (range(len(parts)) if chosen is None else chosen)]


def _outline(kind: int, data: memoryview) -> Polygons | Runs:
    if kind == _POLYGONS:
        (polygons,) = struct.unpack_from("<I", data)
        ends = itertools.accumulate(struct.unpack_from(f"<{polygons}I", data, 4), initial=0)
        flat = np.frombuffer(data[4 + 4 * polygons :], "<f4")
        return [flat[start:end].reshape(-1, 2) for start, end in itertools.pairwise(ends)]
    height, width = _HEADER.unpack_from(data)
    lengths = np.frombuffer(data[8:], "<u4").astype(np.int64) if kind == _RUNS else _uncompressed(data[8:])
    if lengths.sum() != height * width or lengths.min(initial=0) < 0:
        raise BadSample(_DAMAGED)
    return Runs(height, width, lengths)


def _uncompressed(text: memoryview) -> NDArray[np.int64]:
    """Each character is 48 plus five bits of a signed number, lowest first, plus 32 if more follow. From the fourth
    on, a number is the difference from the run of the same colour before it.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    if not len(codes) or (codes >> 6).any() or codes[-1] & 32:
        raise BadSample(_DAMAGED)
    lasts = np.flatnonzero(codes < 32)
    digits = np.diff(lasts, prepend=-1)
    firsts, bits = lasts + 1 - digits, codes & 31
    bits[lasts] -= (bits[lasts] & 16) * 2
    numbers: NDArray[np.int64] = np.add.reduceat(bits << 5 * (np.arange(len(codes)) - firsts.repeat(digits)), firsts)
    numbers[1::2], numbers[2::2] = numbers[1::2].cumsum(), numbers[2::2].cumsum()
    return numbers
