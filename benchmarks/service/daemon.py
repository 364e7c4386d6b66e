"""`feedline serve`, as an operator sees it."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.service.child import PATIENCE_SECONDS, Child


class Daemon(Child):
    """Starts at once, and is ready when its `with` block begins."""

    def __init__(self, *folders: Path, workers: int, cache: int = 0, flags: Sequence[object] = ()) -> None:
        # Named after the folder, so that a second daemon for it takes the place of the first.
        self.address = f"ipc://{folders[0]}.socket"
        super().__init__(
            "feedline", "serve", *folders, "--bind", self.address, "--workers", workers, "--cache", cache, *flags
        )

    def __enter__(self) -> Self:
        while "ready" not in (line := self.line()):
            pass
        self.address = line.split()[-1]
        return self

    def status(self) -> dict[str, Any]:
        command = [sys.executable, "-m", "feedline", "status", self.address, "--json"]
        return dict(json.loads(subprocess.check_output(command, timeout=PATIENCE_SECONDS)))

    def workers(self) -> list[psutil.Process]:
        return [psutil.Process(worker["pid"]) for worker in self.status()["workers"]]
