"""Telling datasets apart, wherever they are mounted, without reading much of them."""

import contextlib
import dataclasses
import hashlib
import os
import stat
from collections.abc import Sequence
from typing import Self

import numpy as np

from feedline.core.catalog import Catalog
from feedline.core.files import FRAME, Locator
from feedline.core.members import Members
from feedline.core.ragged import Ragged
from feedline.core.texts import Rows

_PROBES, _PROBE_BYTES = 64, 4096
_NOTHING = b"", 0


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """`digest` covers every relative name and column. Other data can have the same names, so `probes` has short
    checksums of some files. One matching probe is enough, so repairing or damaging files leaves a saved state valid.
    """

    digest: str
    probes: tuple[str, ...]

    def __str__(self) -> str:
        return "-".join([self.digest, *self.probes])

    @classmethod
    def parse(cls, text: str) -> Self:
        digest, *probes = text.split("-")
        return cls(digest, tuple(probes))

    @classmethod
    def of(cls, catalog: Catalog) -> Self:
        """Saved states hold this, so it must stay the same for the same data in every release."""
        first = catalog.first if catalog.images else None
        digest = hashlib.sha256(b"" if first is None else first.digest.encode())
        for name, column in sorted(catalog.columns.items()):
            if isinstance(column, Ragged) and column.is_on_request:
                continue
            if column is not first and not isinstance(column, Members):  # Those are not in a default batch.
                digest.update(name.encode(errors="surrogatepass") + b"\0")
                if isinstance(column, np.ndarray):
                    digest.update(np.ascontiguousarray(column, column.dtype.newbyteorder("<")).data)
                else:
                    digest.update(column.digest.encode())
        files = [] if first is None else first.locators(probed_rows(len(catalog)))
        return cls(digest.hexdigest()[:32], tuple(probes_of(files)))

    def matches(self, other: "Fingerprint") -> bool:
        agreements = [a == b for a, b in zip(self.probes, other.probes, strict=False) if a and b]
        return self.digest == other.digest and (any(agreements) or not agreements)


def probed_rows(samples: int) -> Rows:
    count = min(_PROBES, samples)
    return (2 * np.arange(count) + 1) * samples // (2 * count)


def probes_of(files: Sequence[Locator], errors: list[BaseException] | None = None) -> list[str]:
    """Returns checksums that are equal on hosts with the same files. A store's failures are appended to `errors`."""
    middles = dict.fromkeys(files, _NOTHING)
    if remote := [file for file in files if file.is_remote]:
        from feedline.storage.remote import probing

        found = probing.middles(remote, _span, [] if errors is None else errors)
        middles |= {file: middle for file, middle in zip(remote, found, strict=True) if middle}
    return [_checksum(*(middles[file] if file.is_remote else _middle(file))) for file in files]


def _checksum(middle: bytes, size: int) -> str:
    """Returns an empty string for a file that is empty or cannot be read."""
    return hashlib.sha256(middle + b"%d" % size).hexdigest()[:6] if size else ""


def _span(size: int) -> tuple[int, int]:
    length = min(size, _PROBE_BYTES)
    return (size - length) // 2, length


def _middle(file: Locator) -> tuple[bytes, int]:
    with contextlib.suppress(OSError):
        status = os.stat(file.path)
        offset, size = (file.offset, file.length) if file.archive and file.length != FRAME else (0, status.st_size)
        if stat.S_ISREG(status.st_mode) and size > 0:
            with open(file.path, "rb", buffering=0) as opened:
                start, length = _span(size)
                return os.pread(opened.fileno(), length, offset + start), size
    return _NOTHING
