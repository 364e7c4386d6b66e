"""Reading thousands of small files on a few threads, since PyArrow and PyAV release the GIL."""

import contextvars
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from feedline.storage.indexes import Tick

T = TypeVar("T")
R = TypeVar("R")
_THREADS = 2


def each(work: Callable[[T], R], items: Iterable[T], tick: Tick) -> Iterator[R]:
    """Yields the results in order. `work` runs in the caller's context, and so adds to the caller's account."""
    context = contextvars.copy_context()
    with ThreadPoolExecutor(_THREADS) as pool:
        for result in pool.map(lambda item: context.copy().run(work, item), items):
            tick()
            yield result
