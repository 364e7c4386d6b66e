"""An indexed dataset: a path and some numbers for each sample, with no Python object per sample."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import mmap
import os
import stat
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_BLOCK = 256
_PROBES, _PROBE_BYTES = 64, 4096


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Tells datasets apart, wherever they are mounted, without reading much of them.

    `digest` covers every relative name and column. Other data can have the very same names, so `probes` has a short
    checksum of some files too. One that agrees is enough: mending or spoiling files leaves a state valid.
    """

    digest: str
    probes: tuple[str, ...]

    def __str__(self) -> str:
        return "-".join([self.digest, *self.probes])

    @classmethod
    def parse(cls, text: str) -> Self:
        digest, *probes = text.split("-")
        return cls(digest, tuple(probes))

    def matches(self, other: "Fingerprint") -> bool:
        agreements = [a == b for a, b in zip(self.probes, other.probes, strict=False) if a and b]
        return self.digest == other.digest and (any(agreements) or not agreements)


@dataclasses.dataclass(frozen=True)
class Table:
    root: bytes
    """Relative names are relative to this."""
    texts: NDArray[np.uint8]
    """For each block of rows, the start that their names share and then the rest of each, all ended by zero bytes.

    Neighbours share folders and more, so this takes about a quarter of the memory that whole names would.
    """
    starts: NDArray[np.int64]
    """Where each text starts, and where the last ends."""
    names_digest: str
    columns: dict[str, NDArray[Any]]
    classes: list[str]

    @classmethod
    def of(
        cls,
        root: str,
        name_groups: Iterable[Sequence[str]],
        columns: dict[str, NDArray[Any]] | None = None,
        classes: Sequence[str] = (),
    ) -> Self:
        """Packs names a block at a time, so that a lazy source never has all of them as objects.

        Raises `ValueError` if one cannot be a file's.
        """
        packed, ends, digest = bytearray(), bytearray(8), hashlib.sha256()
        names = itertools.chain.from_iterable(name_groups)
        while block := list(itertools.islice(names, _BLOCK)):
            whole = os.fsencode("\0".join(block) + "\0")
            if whole.count(0) != len(block):
                raise ValueError("a name holds a zero byte")
            digest.update(whole)
            shared = os.fsencode(os.path.commonprefix(block))  # noqa: RUF071 (any common start will do)
            chunk = shared + (b"\0" + whole).replace(b"\0" + shared, b"\0")
            ends += (np.flatnonzero(np.frombuffer(chunk, np.uint8) == 0) + (len(packed) + 1)).tobytes()
            packed += chunk
        texts, starts = np.frombuffer(packed, np.uint8), np.frombuffer(ends, np.int64)
        return cls(os.fsencode(root), texts, starts, digest.hexdigest(), columns or {}, list(classes))

    def __len__(self) -> int:
        texts = len(self.starts) - 1
        return texts - -(-texts // (_BLOCK + 1))

    def names_at(self, rows: NDArray[np.int64]) -> list[bytes]:
        blocks, texts = rows // _BLOCK, self.texts.data
        shared, own = blocks * (_BLOCK + 1), rows + blocks + 1
        bounds = self.starts[np.array([shared, shared + 1, own, own + 1])].tolist()
        return [b"".join((texts[a : b - 1], texts[c : d - 1])) for a, b, c, d in zip(*bounds, strict=True)]

    def path(self, row: int) -> bytes:
        return os.path.join(self.root, self.names_at(np.array([row]))[0])

    def fingerprint(self) -> Fingerprint:
        """Saved states hold this, so it must stay the same for the same data in every release."""
        digest = hashlib.sha256(self.names_digest.encode())
        for name, column in sorted(self.columns.items()):
            digest.update(name.encode() + b"\0")
            digest.update(column.astype(column.dtype.newbyteorder("<"), copy=False).data)
        count = min(_PROBES, len(self))
        rows = [(2 * i + 1) * len(self) // (2 * count) for i in range(count)]
        return Fingerprint(digest.hexdigest()[:32], tuple(_probe(self.path(row)) for row in rows))

    def write(self, fd: int) -> None:
        """Writes the table for `mapped` in a child of this process. This is no stored format."""
        arrays: list[NDArray[Any]] = [self.texts, self.starts, *self.columns.values()]
        shapes = [(array.dtype.str, len(array)) for array in arrays]
        header = json.dumps([os.fsdecode(self.root), self.names_digest, self.classes, list(self.columns), shapes])
        with open(fd, "wb", closefd=False) as file:
            file.write(header.encode() + b"\n")
            for array in arrays:
                file.write(bytes(-file.tell() % 8))
                file.write(array.data)

    @classmethod
    def mapped(cls, fd: int) -> Self:
        memory = mmap.mmap(fd, 0, access=mmap.ACCESS_READ)
        root, digest, classes, column_names, shapes = json.loads(memory.readline())
        arrays, at = [], memory.tell()
        for dtype, count in shapes:
            at += -at % 8
            arrays.append(np.frombuffer(memory, dtype, count, at))
            at += arrays[-1].nbytes
        texts, starts, *columns = arrays
        return cls(os.fsencode(root), texts, starts, digest, dict(zip(column_names, columns, strict=True)), classes)


def _probe(path: bytes) -> str:
    """A checksum of the file's middle; nothing if it has no content to read."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            with open(path, "rb", buffering=0) as file:
                middle = os.pread(file.fileno(), _PROBE_BYTES, max(0, status.st_size - _PROBE_BYTES) // 2)
            return hashlib.sha256(middle + b"%d" % status.st_size).hexdigest()[:6]
    return ""
