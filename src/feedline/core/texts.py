"""A column of texts, packed so that it needs no Python object per text."""

import dataclasses
import hashlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
_BLOCK = 256
_ROWS_AT_ONCE = 1 << 14
_BYTES_AT_ONCE = 1 << 18
# The file system's encoding, except that a bare C locale must not restrict labels to ASCII.
_ENCODING = sys.getfilesystemencoding().replace("ascii", "utf-8"), "surrogateescape"
# Zero bytes separate the texts, so a NUL inside one is stored as these bytes, which UTF-8 never has.
_STORED_NUL = b"\xc0\x80\xff".decode(*_ENCODING)


@dataclasses.dataclass(frozen=True)
class Texts:
    packed: NDArray[np.uint8]
    """For each block of rows, the texts' common prefix and then each text's suffix, all terminated by zero bytes.

    Neighbouring names share folders and more, so this takes about a quarter of the memory that whole names would.
    """
    starts: NDArray[np.signedinteger[Any]]
    """The offset in `packed` of each prefix and suffix, followed by the end of the last. It is int32 if that fits."""
    digest: str

    @classmethod
    def of(cls, groups: Iterable[Iterable[str]]) -> Self:
        """Packs a block at a time, so that a lazy source never holds all its texts as objects.

        Raises `ValueError` if a text has a zero byte, or cannot be encoded as a file name.
        """
        packed, pieces, digest = bytearray(), 0, hashlib.sha256()
        texts = itertools.chain.from_iterable(map(_as_a_group, groups))
        while block := list(itertools.islice(texts, _BLOCK)):
            whole = encoded("\0".join(block) + "\0")
            if whole.count(0) != len(block):
                raise ValueError("it holds a zero byte")
            digest.update(whole)
            shared = encoded(os.path.commonprefix(block))  # noqa: RUF071 (any common start will do)
            packed += shared + (b"\0" + whole).replace(b"\0" + shared, b"\0")
            pieces += len(block) + 1
        array, done = np.frombuffer(packed, np.uint8), 1
        starts: NDArray[Any] = np.zeros(pieces + 1, np.int32 if len(array) < 2**31 else np.int64)
        for start in range(0, len(array), _BYTES_AT_ONCE):
            ends = np.flatnonzero(array[start : start + _BYTES_AT_ONCE] == 0)
            starts[done : (done := done + len(ends))] = ends + (start + 1)
        return cls(array, starts, digest.hexdigest())

    @classmethod
    def of_any(cls, texts: Iterable[str]) -> Self:
        """Like `of`, for texts that are not file names and so may hold NUL. `strings` and `tolist` restore it."""
        return cls.of([(text.replace("\0", _STORED_NUL) for text in texts)])

    @classmethod
    def joined(cls, parts: Iterable["Texts"]) -> Self:
        return cls.of(decoded(block) for part in parts for block in part.blocks())

    def __len__(self) -> int:
        pieces = len(self.starts) - 1
        return pieces - -(-pieces // (_BLOCK + 1))

    def at(self, rows: Rows) -> list[bytes]:
        return self.joined_at(rows).split(b"\0") if len(rows) else []

    def joined_at(self, rows: Rows) -> bytes:
        """Returns these rows' texts, separated by zero bytes."""
        return b"\0".join(
            [self.joined_in_parts(rows[at : at + _ROWS_AT_ONCE], 1)[0] for at in range(0, len(rows), _ROWS_AT_ONCE)]
        )

    def joined_in_parts(self, rows: Rows, parts: int) -> list[bytes]:
        """Splits the rows into `parts` equal parts and returns `joined_at` for each, with a single gather."""
        blocks, pieces = rows // _BLOCK, np.empty(2 * len(rows), np.int64)
        pieces[::2], pieces[1::2] = blocks * (_BLOCK + 1), rows + blocks + 1
        firsts, ends = self.starts.take(pieces), self.starts[1:].take(pieces)
        self.packed.take(firsts)  # A prefetch: these cache misses overlap, unlike those of the full gather.
        ends[::2] -= 1  # The prefix is copied without its zero byte.
        lengths = ends - firsts
        totals = lengths.cumsum()
        sources = (ends - totals).repeat(lengths)
        sources += np.arange(len(sources))
        joined, cuts = self.packed.take(sources).tobytes(), totals.reshape(parts, -1)[:, -1].tolist()
        return [joined[start : end - 1] for start, end in itertools.pairwise([0, *cuts])]

    def blocks(self) -> Iterator[list[bytes]]:
        """Yields all texts in order, a block at a time. It is several times faster than `at`."""
        edges = [*self.starts[: -1 : _BLOCK + 1].tolist(), len(self.packed)]
        for start, end in itertools.pairwise(edges):
            shared, _, rest = self.packed[start : end - 1].tobytes().partition(b"\0")
            yield (shared + rest.replace(b"\0", b"\0" + shared)).split(b"\0")

    def take(self, rows: Rows) -> Self:
        return self.of(decoded(self.at(rows[at : at + _ROWS_AT_ONCE])) for at in range(0, len(rows), _ROWS_AT_ONCE))

    def tolist(self) -> list[str]:
        return [text.replace(_STORED_NUL, "\0") for block in self.blocks() for text in decoded(block)]

    def strings(self, rows: Rows) -> list[str]:
        return [text.replace(_STORED_NUL, "\0") for text in decoded(self.at(rows))]


def _as_a_group(group: Iterable[str]) -> Iterable[str]:
    if isinstance(group, str):  # It would pass for a group of its characters.
        raise TypeError("Texts.of takes lists of texts. For one list, call Texts.of_any.")
    return group


def encoded(text: str) -> bytes:
    return text.encode(*_ENCODING)


def decoded(texts: Sequence[bytes]) -> list[str]:
    return b"\0".join(texts).decode(*_ENCODING).split("\0") if texts else []
