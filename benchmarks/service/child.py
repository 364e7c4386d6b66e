"""A Python process that a benchmark talks to, a line at a time."""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Any, Self

PATIENCE_SECONDS = 180


class Child:
    """Runs a module in a process group of its own, as a shell would."""

    def __init__(self, module: str, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
        self._module = module
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,  # A line that had been read ahead would be invisible to select.
            env={**os.environ, **(environment or {})},
            process_group=0,
        )

    def has_spoken(self, within: float) -> bool:
        return bool(select.select([self.process.stdout], [], [], within)[0])

    def line(self) -> str:
        if not self.has_spoken(PATIENCE_SECONDS):
            raise self.failure(f"said nothing for {PATIENCE_SECONDS} s")
        if not (line := self.process.stdout.readline()):
            raise self.failure("ended early")
        return line.decode()

    def answer(self) -> Any:
        return json.loads(self.line())

    def tell(self, value: object) -> None:
        try:
            self.process.stdin.write(f"{json.dumps(value)}\n".encode())
        except BrokenPipeError:
            raise self.failure("ended early") from None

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
