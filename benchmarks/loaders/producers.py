"""Child processes that feed a queue, for the loaders that come with no framework."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.queues import Queue
from queue import Empty
from typing import Any


@contextmanager
def running(produce: Callable[..., None], arguments: list[tuple[Any, ...]], queue: Queue) -> Iterator[Iterator[Any]]:
    """Runs one process for each tuple of arguments, and gives what they put in the queue."""
    processes = [multiprocessing.Process(target=produce, args=each) for each in arguments]

    def arrivals() -> Iterator[Any]:
        while all(process.is_alive() for process in processes):
            try:
                yield queue.get(timeout=1)
            except Empty:
                continue
        raise RuntimeError("a producer process died")

    for process in processes:
        process.start()
    try:
        yield arrivals()
    finally:
        for process in processes:
            process.kill()
            process.join()
