"""Starts daemons and trainers, and watches the processes under this one."""

import contextlib
import ctypes
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

TIMEOUT_SECONDS = 180
_PR_SET_CHILD_SUBREAPER = 36


class Child:
    """Runs a module in a process group of its own, as a shell would."""

    def __init__(
        self, module: str, *arguments: object, environment: Mapping[str, str] | None = None, python: Path | None = None
    ) -> None:
        self._module = module
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [python or sys.executable, "-m", module, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,  # A line that had been read ahead would be invisible to select.
            env={**os.environ, **(environment or {})},
            process_group=0,
        )

    def has_output(self, within: float) -> bool:
        return bool(select.select([self.process.stdout], [], [], within)[0])

    def read_line(self) -> str:
        if not self.has_output(TIMEOUT_SECONDS):
            raise self.failure(f"printed nothing for {TIMEOUT_SECONDS} s")
        if not (line := self.process.stdout.readline()):
            raise self.failure("ended early")
        return line.decode()

    def read_json(self) -> Any:
        return json.loads(self.read_line())

    def failure(self, what: str) -> RuntimeError:
        self._errors.seek(0)
        return RuntimeError(f"{self._module} {what}. It wrote:\n{self._errors.read().decode(errors='replace')}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()
        for file in (self.process.stdin, self.process.stdout, self._errors):
            file.close()


class Daemon(Child):
    """`feedline serve`. It starts at once, and is ready when its `with` block begins."""

    def __init__(self, *folders: Path, workers: int, cache: int = 0, flags: Sequence[object] = ()) -> None:
        # Named after the folder, so that a second daemon for it takes the place of the first.
        self.address = f"ipc://{folders[0]}.socket"
        super().__init__(
            "feedline", "serve", *folders, "--bind", self.address, "--workers", workers, "--cache", cache, *flags
        )

    def __enter__(self) -> Self:
        while "ready" not in (line := self.read_line()):
            pass
        self.address = line.split()[-1]
        return self

    def status(self) -> dict[str, Any]:
        # Imported here, so that the processes that measure peers do not load Feedline.
        from feedline.client.status import fetch_status

        return fetch_status(self.address, TIMEOUT_SECONDS)

    def workers(self) -> list[psutil.Process]:
        return [psutil.Process(worker["pid"]) for worker in self.status()["workers"]]


def start_trainer(environment: Mapping[str, str] | None = None, **arguments: Any) -> Child:
    """Runs `benchmarks.trainer.train` with these arguments."""
    return Child("benchmarks.trainer", json.dumps(arguments), environment=environment)


@contextlib.contextmanager
def adopting_orphans() -> Iterator[None]:
    """Has orphans become children of this process, so that a leaked one is seen, and kills all on the way out."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "Cannot adopt orphaned processes")
    try:
        yield
    finally:
        kill_descendants()


def descendants() -> list[psutil.Process]:
    """The live processes under this one."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            # A process shows as a zombie once its first thread has ended, while the others still hold its memory.
            if child.status() != psutil.STATUS_ZOMBIE or child.num_threads() > 1:
                found.append(child)
    return found


def kill_descendants() -> None:
    def none_left() -> bool:
        for process in (left := descendants()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return not left

    seconds_until(none_left, "all child processes have ended")


def seconds_until(condition: Callable[[], bool], description: str) -> float:
    """Waits for the condition, and returns how long that took."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > TIMEOUT_SECONDS:
            raise RuntimeError(f"Gave up after {TIMEOUT_SECONDS} s of waiting until {description}.")
        time.sleep(0.01)
    return time.monotonic() - start
