"""Reads and decodes a whole dataset just as a worker would, to find what is wrong with it."""

import contextlib
import functools
import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample, DataError, OptionError, Unavailable, shown
from feedline.core.files import Files, Locator
from feedline.imaging.decoding import Decoder
from feedline.pipeline import verdicts
from feedline.storage import waiting
from feedline.storage.reading import read
from feedline.worker import guarding

_FILES_PER_CHUNK = 64


class Finding(NamedTuple):
    row: int
    kind: str
    """"bad", or one of the kinds in `verdicts`."""
    why: str


class Report(NamedTuple):
    rows: range
    findings: list[Finding]
    shapes: NDArray[np.int32]
    """Each row's height and width, and whether it looks like a mask. They are zeros for a bad file."""


class _Chunk(NamedTuple):
    files: Files
    rows: range
    is_first: bool
    timeout: float

    def call(self) -> Callable[[], Report]:
        files = self.files.locators(np.array(self.rows))
        return functools.partial(_inspect_files, self.rows, files, self.files.is_mask, self.is_first, self.timeout)

    def parts(self) -> list["_Chunk"]:
        middle = len(self.rows) // 2
        return [self._replace(rows=half) for half in (self.rows[:middle], self.rows[middle:]) if middle]

    def failed(self, why: str) -> Report:
        return Report(self.rows, [Finding(self.rows.start, "bad", why)], np.zeros((1, 3), np.int32))


def inspect(files: Files, is_first: bool, workers: int, timeout: float) -> Iterator[Report]:
    """`is_first` is for the column of images that a stream loads by default."""
    size, rows = max(1, min(_FILES_PER_CHUNK, len(files) // (4 * workers))), range(len(files))
    chunks = [_Chunk(files, rows[start : start + size], is_first, timeout) for start in rows[::size]]
    return guarding.results_of(chunks, workers, timeout)


@contextlib.contextmanager
def as_bad_sample(file: Locator) -> Iterator[None]:
    """Turns every failure that is the file's own into `BadSample`."""
    with contextlib.suppress(OSError):  # Reading reports these with a better message.
        if stat.S_ISFIFO(os.stat(file.path).st_mode):
            raise BadSample("is a named pipe, not a file")
    try:
        yield
    except OptionError as error:  # A package is missing, which is no fault of the file.
        raise OptionError(f"{shown(file.name)}: {error}") from None
    except (BadSample, Unavailable):  # With a store that is down, every other file would fail in the same way, slowly.
        raise
    except DataError as error:
        raise BadSample(f"could not be read: {getattr(error.__cause__, 'strerror', error)}") from None
    except MemoryError:
        raise BadSample("takes more memory to decode than there is") from None


def _reader(rows: range, files: list[Locator], timeout: float) -> Callable[[int, Locator], tuple[bytes, int | None]]:
    if not any(file.is_remote for file in files):
        return lambda _, file: read(file)
    from feedline.storage.lookahead import FileUse, Lookahead

    # A store that is down must give its own error before a file is blamed for the time.
    with waiting.limited_to(timeout / 2, is_strict=True):
        return Lookahead(map(FileUse, rows, files), {}).read


def _inspect_files(rows: range, files: list[Locator], is_mask: bool, is_first: bool, timeout: float) -> Report:
    decoder, findings, shapes = Decoder(), [], np.zeros((len(rows), 3), np.int32)
    content_of = _reader(rows, files, timeout)
    for row, file in zip(rows, files, strict=True):
        try:
            with as_bad_sample(file):
                verdict = verdicts.on_file(content_of(row, file)[0], is_mask, is_first, decoder)
        except BadSample as error:
            findings.append(Finding(row, "bad", str(error)))
        else:
            shapes[row - rows.start] = *decoder.full_size, verdict.looks_like_a_mask
            findings += [Finding(row, kind, why) for kind, why in verdict.findings]
    return Report(rows, findings, shapes)
