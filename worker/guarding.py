"""Calls in other processes, so that one that crashes or hangs is found, and ends nothing else."""

import concurrent.futures
import functools
import multiprocessing
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self, TypeVar

import joblib

from feedline.imaging import opencv
from feedline.system import children

_TIMEOUTS = (TimeoutError, multiprocessing.TimeoutError)
_FAILURES = (concurrent.futures.BrokenExecutor, *_TIMEOUTS)
Result = TypeVar("Result", covariant=True)


class Task(Protocol[Result]):
    def call(self) -> Callable[[], Result]:
        """Returns what is sent to the other process."""

    def parts(self) -> Sequence[Self]:
        """Returns smaller tasks that do the same, or none if the fault cannot be narrowed down."""

    def failed(self, why: str) -> Result:
        """`why` follows a file's name."""


def results_of(tasks: Sequence[Task[Result]], workers: int, timeout: float) -> Iterator[Result]:
    """Yields the results in any order. A task that fails may give one for each of its parts."""
    left = dict(enumerate(tasks))
    while left:
        try:
            for at, result in _in_processes(dict(left), workers, timeout):
                del left[at]
                yield result
        except _FAILURES:
            # Tasks start in order, so the culprit is the first that is left, or will be next time.
            yield from _isolated(left.pop(next(iter(left))), timeout)


def _isolated(task: Task[Result], timeout: float) -> Iterator[Result]:
    try:
        [(_, result)] = _in_processes({0: task}, 1, timeout)
    except _FAILURES as error:
        for part in (parts := task.parts()):
            yield from _isolated(part, timeout)
        if parts:
            return
        result = task.failed(
            f"was not read in {timeout:g} s" if isinstance(error, _TIMEOUTS) else "crashes the decoder"
        )
    yield result


def _in_processes(tasks: Mapping[int, Task[Result]], workers: int, timeout: float) -> Iterator[tuple[int, Result]]:
    calls = (joblib.delayed(_numbered)(at, task.call()) for at, task in tasks.items())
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


def _numbered(at: int, call: Callable[[], Any]) -> tuple[int, Any]:
    return at, call()


def _prepare_process() -> None:
    children.die_with_parent_thread()
    children.silence_decoders()
    opencv.prepare()
