"""Reads and decodes a whole dataset just as a worker would, to find what is wrong with it."""

import collections
import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import stat
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import joblib
import numpy as np

from feedline.core.errors import BadSample, DataError, Unavailable
from feedline.core.files import Files, Locator
from feedline.imaging import opencv
from feedline.imaging.decoding import Decoder
from feedline.storage.reading import read
from feedline.system import children

_FILES_PER_CHUNK = 64
_TIMEOUTS = (TimeoutError, multiprocessing.TimeoutError)


class Finding(NamedTuple):
    row: int
    kind: str
    """"bad", or "suspect" for a file that loads despite a decoder's warning."""
    why: str


class Report(NamedTuple):
    rows: range
    findings: list[Finding]
    sizes: collections.Counter[tuple[int, int]]
    """How many images have each height and width."""


def inspect(files: Files, workers: int, timeout: float) -> Iterator[Report]:
    size = max(1, min(_FILES_PER_CHUNK, len(files) // (4 * workers)))
    left = {start: range(start, min(start + size, len(files))) for start in range(0, len(files), size)}
    while left:
        try:
            for report in _in_processes(files, list(left.values()), workers, timeout):
                del left[report.rows.start]
                yield report
        except (concurrent.futures.BrokenExecutor, *_TIMEOUTS):
            # Chunks start in order, so the culprit is in the first chunk that is left, or will be next time.
            yield from _isolate(files, left.pop(next(iter(left))), timeout)


def _isolate(files: Files, rows: range, timeout: float) -> Iterator[Report]:
    """Bisects the rows until a crash or a hang is narrowed down to one file."""
    try:
        [report] = _in_processes(files, [rows], 1, timeout)
    except (concurrent.futures.BrokenExecutor, *_TIMEOUTS) as error:
        if len(rows) > 1:
            yield from _isolate(files, rows[: len(rows) // 2], timeout)
            yield from _isolate(files, rows[len(rows) // 2 :], timeout)
            return
        why = f"was not read in {timeout:g} s" if isinstance(error, _TIMEOUTS) else "crashes the decoder"
        report = Report(rows, [Finding(rows.start, "bad", why)], collections.Counter())
    yield report


def _in_processes(files: Files, chunks: Sequence[range], workers: int, timeout: float) -> Iterator[Report]:
    calls = (joblib.delayed(_inspect_files)(rows, files.locators(np.array(rows))) for rows in chunks)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="joblib")  # It warns about the tasks that an error cancels.
        # With one job, joblib would decode in this process, and a crash would end the check.
        in_processes = functools.partial(joblib.Parallel, max(2, workers), initializer=_prepare_process)
        in_processes()([joblib.delayed(int)()])  # Starting the processes must not count against a file's time.
        yield from in_processes(
            return_as="generator_unordered",
            batch_size=1,
            pre_dispatch=1 if workers == 1 else 2 * workers,
            timeout=timeout,
        )(calls)


def _prepare_process() -> None:
    children.die_with_parent_thread()
    children.silence_decoders()
    opencv.prepare()


def _reader(rows: range, files: list[Locator]) -> Callable[[int, Locator], tuple[bytes, int | None]]:
    if not any(file.is_remote for file in files):
        return lambda _, file: read(file)
    from feedline.storage.lookahead import FileUse, Lookahead

    return Lookahead(map(FileUse, rows, files), {}).read


def _inspect_files(rows: range, files: list[Locator]) -> Report:
    decoder, findings, sizes = Decoder(), [], collections.Counter[tuple[int, int]]()
    content_of = _reader(rows, files)
    for row, file in zip(rows, files, strict=True):
        try:
            with contextlib.suppress(OSError):  # `read` reports these with a better message.
                if stat.S_ISFIFO(os.stat(file.path).st_mode):
                    raise BadSample("is a named pipe, not a file")
            decoder.decode(content_of(row, file)[0])
        except BadSample as error:
            findings.append(Finding(row, "bad", str(error)))
        except Unavailable:
            raise  # This file is not at fault, and every other file would fail in the same way, slowly.
        except DataError as error:
            findings.append(Finding(row, "bad", f"could not be read: {getattr(error.__cause__, 'strerror', error)}"))
        except MemoryError:
            findings.append(Finding(row, "bad", "takes more memory to decode than there is"))
        else:
            sizes[decoder.full_size] += 1
            if decoder.warning:
                findings.append(Finding(row, "suspect", f"decodes, with a complaint: {decoder.warning}"))
    return Report(rows, findings, sizes)
