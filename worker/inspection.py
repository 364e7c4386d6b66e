"""Reads and decodes a whole dataset just as a worker would, to find what is wrong with it."""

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
from numpy.typing import NDArray

from feedline.core.errors import BadSample, DataError, OptionError, Unavailable, shown
from feedline.core.files import Files, Locator
from feedline.imaging import opencv
from feedline.imaging.decoding import Decoder
from feedline.pipeline import verdicts
from feedline.storage import waiting
from feedline.storage.reading import read
from feedline.system import children

_FILES_PER_CHUNK = 64
_TIMEOUTS = (TimeoutError, multiprocessing.TimeoutError)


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


def inspect(files: Files, is_first: bool, workers: int, timeout: float) -> Iterator[Report]:
    """`is_first` is for the column of images that a stream loads by default."""
    size = max(1, min(_FILES_PER_CHUNK, len(files) // (4 * workers)))
    left = {start: range(start, min(start + size, len(files))) for start in range(0, len(files), size)}
    while left:
        try:
            for report in _in_processes(files, is_first, list(left.values()), workers, timeout):
                del left[report.rows.start]
                yield report
        except (concurrent.futures.BrokenExecutor, *_TIMEOUTS):
            # Chunks start in order, so the culprit is in the first chunk that is left, or will be next time.
            yield from _isolate(files, is_first, left.pop(next(iter(left))), timeout)


def _isolate(files: Files, is_first: bool, rows: range, timeout: float) -> Iterator[Report]:
    """Bisects the rows until a crash or a hang is narrowed down to one file."""
    try:
        [report] = _in_processes(files, is_first, [rows], 1, timeout)
    except (concurrent.futures.BrokenExecutor, *_TIMEOUTS) as error:
        if len(rows) > 1:
            yield from _isolate(files, is_first, rows[: len(rows) // 2], timeout)
            yield from _isolate(files, is_first, rows[len(rows) // 2 :], timeout)
            return
        why = f"was not read in {timeout:g} s" if isinstance(error, _TIMEOUTS) else "crashes the decoder"
        report = Report(rows, [Finding(rows.start, "bad", why)], np.zeros((1, 3), np.int32))
    yield report


def _in_processes(
    files: Files, is_first: bool, chunks: Sequence[range], workers: int, timeout: float
) -> Iterator[Report]:
    call = joblib.delayed(_inspect_files)
    calls = (call(rows, files.locators(np.array(rows)), files.is_mask, is_first, timeout) for rows in chunks)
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
            with contextlib.suppress(OSError):  # `read` reports these with a better message.
                if stat.S_ISFIFO(os.stat(file.path).st_mode):
                    raise BadSample("is a named pipe, not a file")
            verdict = verdicts.on_file(content_of(row, file)[0], is_mask, is_first, decoder)
        except BadSample as error:
            findings.append(Finding(row, "bad", str(error)))
        except OptionError as error:  # A package is missing, which is no fault of the file.
            raise OptionError(f"{shown(file.name)}: {error}") from None
        except Unavailable:
            raise  # This file is not at fault, and every other file would fail in the same way, slowly.
        except DataError as error:
            findings.append(Finding(row, "bad", f"could not be read: {getattr(error.__cause__, 'strerror', error)}"))
        except MemoryError:
            findings.append(Finding(row, "bad", "takes more memory to decode than there is"))
        else:
            shapes[row - rows.start] = *decoder.full_size, verdict.looks_like_a_mask
            findings += [Finding(row, kind, why) for kind, why in verdict.findings]
    return Report(rows, findings, shapes)
