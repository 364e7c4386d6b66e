"""Keeps what was learned by reading all of a large file, beside the unpacked archives, so that it is read only once.

A stored index has a CRC-32, a line of JSON and the bytes of its arrays. Loading it executes nothing. One that is
damaged, stale or cannot be written only costs the time to make it again.
"""

import contextlib
import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import urls
from feedline.core.errors import DataError
from feedline.storage import filesystem, reading, unpacking

_VERSION = 1
_HEARTBEAT_SECONDS = 0.1
Tick = Callable[[], None]


class Index(NamedTuple):
    facts: Any
    """Anything that JSON can hold."""
    arrays: list[NDArray[Any]]
    is_worth_keeping: bool = True
    """False if making it again takes hardly longer than loading it. An index of a URL is kept regardless."""


class _NotWorthKeeping(Exception):
    pass


def kept(
    path: str,
    kind: str,
    make: Callable[[Tick], Index],
    parts: Sequence[str] = (),
    is_usable: Callable[[Index], bool] = lambda index: True,
) -> Index:
    """Returns the file's stored index of this kind, or else makes it, in one of the ranks that start together.

    `kind` is part of a file name, and must change with the index's meaning. `make` calls its argument as a heartbeat.
    For a folder, `parts` has every file that the index depends on. A stored index must also pass `is_usable`.
    """
    made: list[Index] = []
    has_begun = False

    def fill(target: Path, tick: Tick) -> None:
        nonlocal has_begun
        has_begun = True
        made.append(index := make(tick))
        if not (index.is_worth_keeping or urls.is_url(path)):
            raise _NotWorthKeeping
        _write(target, stamp, index)

    if (stamp := _stamp_of_all(parts) if parts else stamp_of(path)) is not None:
        for _ in range(2):
            try:
                stored = Path(unpacking.once(path, f"index-{_VERSION}-{kind}", fill))
            except (DataError, _NotWorthKeeping):
                if has_begun and not made:
                    raise
                break
            if made:
                break
            with contextlib.suppress(OSError, ValueError):
                if is_usable(index := _read(stored, stamp)):
                    return index
            with contextlib.suppress(OSError):
                stored.unlink()
    return made[0] if made else make(lambda: None)


class Growing:
    """An index of one array that is rewritten as more is learned. Its entries must show whether they are stale."""

    def __init__(self, path: str, kind: str, is_kept: bool = True) -> None:
        self._path, self._is_kept = path, is_kept
        folder = unpacking.folder_for(path if urls.is_url(path) else os.path.realpath(path), "indexes")
        self._file = folder / f"index-{_VERSION}-{kind}"

    def read(self) -> NDArray[Any] | None:
        with contextlib.suppress(OSError, ValueError):
            return _read(self._file, 0).arrays[0] if self._is_kept else None
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[Tick]:
        """Lets one rank at a time add to the index. The others wait for as long as it calls the yielded function."""
        with contextlib.ExitStack() as stack:
            heartbeat: Tick | None = None
            with contextlib.suppress(OSError, DataError):  # Then each rank does the work itself.
                if self._is_kept:
                    self._file.parent.mkdir(parents=True, exist_ok=True)
                    heartbeat = stack.enter_context(unpacking.locked(self._file.parent / "lock", self._path))
            self._is_kept, last = heartbeat is not None, time.monotonic()

            def tick() -> None:
                nonlocal last
                if heartbeat and time.monotonic() - last > _HEARTBEAT_SECONDS:
                    last = time.monotonic()
                    heartbeat()

            yield tick

    def write(self, array: NDArray[Any]) -> None:
        """Call it within `locked`."""
        with contextlib.suppress(OSError):
            if self._is_kept:
                _write(partial := self._file.with_name("partial"), 0, Index(None, [array]))
                partial.rename(self._file)


def stamp_of(path: str) -> int | None:
    """A number that any change to the file changes, even one that keeps its size and mtime. None if there is none."""
    if urls.is_url(path):
        return filesystem.edition(path) if filesystem.listings().head(path).version else None
    if (stamp := reading.stamp_of(os.fsencode(path))) is None:  # It was written within this tick of the clock.
        time.sleep(0.025)
        return reading.stamp_of(os.fsencode(path))
    return stamp


def _stamp_of_all(paths: Sequence[str]) -> int | None:
    digest = hashlib.sha256()
    for path in paths:
        if (stamp := stamp_of(path)) is None:
            return None
        digest.update(b"%s\0%d\0" % (os.fsencode(path), stamp))
    return int.from_bytes(digest.digest()[:16])


def _write(target: Path, stamp: int | None, index: Index) -> None:
    shapes = [[array.dtype.str, array.shape] for array in index.arrays]
    header = json.dumps([stamp, index.facts, shapes]).encode()
    pieces: list[Any] = [header + b" " * (-(len(header) + 1) % 8) + b"\n"]
    pieces += [piece for array in index.arrays for piece in (np.ascontiguousarray(array), bytes(-array.nbytes % 8))]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    with open(target, "wb") as file:
        file.writelines([checksum.to_bytes(8), *pieces])


def _read(stored: Path, stamp: int) -> Index:
    """Raises `ValueError` if the index is damaged or stale."""
    with open(stored, "rb") as file:
        checksum, header = file.read(8), file.readline()
        data = np.fromfile(file, np.uint8)
    if checksum != zlib.crc32(data.data, zlib.crc32(header)).to_bytes(8):
        raise ValueError
    stamp_then, facts, shapes = json.loads(header)
    if stamp_then != stamp:
        raise ValueError
    arrays, at = [], 0
    for kind, shape in shapes:
        arrays.append(np.frombuffer(data, kind, int(np.prod(shape)), at).reshape(shape))
        at += arrays[-1].nbytes + -arrays[-1].nbytes % 8
    return Index(facts, arrays)
