"""Reads and decodes a whole dataset just as a worker would, to find what is wrong with it."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import stat
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import joblib

from feedline.core import children
from feedline.core.errors import BadSample, DataError
from feedline.core.table import Table
from feedline.imaging.decoding import Decoder
from feedline.worker.reading import read

_FILES_PER_CHUNK = 64
_TIMEOUTS = (TimeoutError, multiprocessing.TimeoutError)


class Finding(NamedTuple):
    row: int
    kind: str
    """Either bad, or suspect for a file that loads all the same."""
    why: str


def inspect(table: Table, workers: int, timeout: float) -> Iterator[tuple[int, list[Finding]]]:
    """Yields how many more files are done, and what was found in them."""
    size = max(1, min(_FILES_PER_CHUNK, len(table) // (4 * workers)))
    left = {start: range(start, min(start + size, len(table))) for start in range(0, len(table), size)}
    while left:
        try:
            for rows, findings in _in_processes(table, list(left.values()), workers, timeout):
                del left[rows.start]
                yield len(rows), findings
        except (concurrent.futures.BrokenExecutor, *_TIMEOUTS):
            # Chunks start in order, so the culprit is among the first that are left, or will be next time.
            yield from _isolate(table, left.pop(next(iter(left))), timeout)


def _isolate(table: Table, rows: range, timeout: float) -> Iterator[tuple[int, list[Finding]]]:
    """Halves the rows until a crash or a hang has one file to blame."""
    try:
        [(_, findings)] = _in_processes(table, [rows], 1, timeout)
    except (concurrent.futures.BrokenExecutor, *_TIMEOUTS) as error:
        if len(rows) > 1:
            yield from _isolate(table, rows[: len(rows) // 2], timeout)
            yield from _isolate(table, rows[len(rows) // 2 :], timeout)
            return
        why = f"was not read in {timeout:g} s" if isinstance(error, _TIMEOUTS) else "crashes the decoder"
        findings = [Finding(rows.start, "bad", why)]
    yield len(rows), findings


def _in_processes(
    table: Table, chunks: Sequence[range], workers: int, timeout: float
) -> Iterator[tuple[range, list[Finding]]]:
    calls = (joblib.delayed(_inspect_files)(rows, [table.path(row) for row in rows]) for rows in chunks)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="joblib")  # It remarks on the tasks that an error cancels.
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
    children.hush_decoders()


def _inspect_files(rows: range, paths: list[bytes]) -> tuple[range, list[Finding]]:
    decoder, findings = Decoder(), []
    for row, path in zip(rows, paths, strict=True):
        try:
            with contextlib.suppress(OSError):  # `read` has the words for these.
                if stat.S_ISFIFO(os.stat(path).st_mode):
                    raise BadSample("is a named pipe, not a file")
            decoder.decode(read(path)[0])
        except BadSample as error:
            findings.append(Finding(row, "bad", str(error)))
        except DataError as error:
            findings.append(Finding(row, "bad", f"could not be read: {getattr(error.__cause__, 'strerror', error)}"))
        except MemoryError:
            findings.append(Finding(row, "bad", "takes more memory to decode than there is"))
        else:
            if decoder.doubt:
                findings.append(Finding(row, "suspect", f"decodes, with a complaint: {decoder.doubt}"))
    return rows, findings
