"""Runs the rounds of one case. Each measurement is a new process."""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
import psutil

from benchmarks.compare import disk
from benchmarks.compare.cases import LOADERS, Job, Timing
from benchmarks.harness import alternate

# A measurement gets this long for its imports, start-up, compiling and check, or for its epochs.
TIMEOUT_SECONDS = 300


def install_baseline(checkout: Path, scratch: Path) -> Path:
    """Installs another checkout of Feedline, without its dependencies, and returns the folder to import it from."""
    # A copy is built, because pip writes into what it builds.
    source, target = scratch / "source", scratch / "baseline"
    shutil.copytree(checkout, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    status = subprocess.call([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, source])
    if status or not (target / "feedline").is_dir():
        raise click.UsageError(f"--baseline must be a checkout of Feedline that pip can install, got {checkout}.")
    return target


class Rounds:
    """`job` is the same for all the loaders, but for its `loader`."""

    def __init__(self, job: Job, baseline: Path | None, settle: float) -> None:
        self._job, self._baseline, self._settle = job, baseline, settle
        self._problems: dict[str, dict[str, Any]] = {}
        self._memory_freed_at = time.monotonic()

    def run(self, loaders: Sequence[str], rounds: int) -> dict[str, list[dict[str, Any]]]:
        # The subject's stored files set the limit on memory, whichever loaders are measured.
        subject = [self._job.case.subject] if self._job.case.timing is Timing.COLD else []
        for loader in dict.fromkeys([*subject, *loaders]):
            if LOADERS[loader].is_prepared and "problem" in (result := self._step("prepare", loader)):
                self._problems |= dict.fromkeys(loaders if loader in subject else [loader], result)
        # Otherwise the kernel writes out what was prepared during a measurement.
        os.sync()
        return alternate({loader: functools.partial(self._measure, loader) for loader in loaders}, rounds)

    def _measure(self, loader: str) -> dict[str, Any]:
        """A loader that has had a problem is not run again."""
        if loader in self._problems:
            result = self._problems[loader]
        elif self._job.case.timing is Timing.COLD:
            result = self._measure_cold(loader)
        elif self._job.case.timing is Timing.WARM:
            # Some virtual machines drop unused pages within seconds, so an untimed run comes right before.
            self._step("measure", loader)
            result = self._step("measure", loader)
        elif LOADERS[loader].fills_memory:
            # A virtual machine returns free memory to its host within seconds. Until then it is cheaper to fill.
            time.sleep(max(0, self._memory_freed_at + self._settle - time.monotonic()))
            result = self._step("measure", loader)
            self._memory_freed_at = time.monotonic()
        else:
            result = self._step("measure", loader)
        if "problem" in result:
            self._problems[loader] = result
        outcome = result.get("problem") or f"{result['rate']:,.0f} images/s"
        print(f"{self._job.case_name}, {loader}: {outcome}", file=sys.stderr)
        return result

    def _measure_cold(self, loader: str) -> dict[str, Any]:
        disk.drop_page_cache(Path(self._job.scratch))
        limit = sum(length for _, _, length in disk.blocks(self._job.cache_dir)) // disk.TIMES_THE_MEMORY
        with disk.memory_limit(limit) as members:
            before = psutil.disk_io_counters().read_bytes
            result = self._step("measure", loader, ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(members)])
            read = psutil.disk_io_counters().read_bytes - before
        if "problem" in result:
            return result | {"problem": f"{result['problem']} with {limit / 1e6:,.0f} MB of memory"}
        return result | {"memory_limit": limit, "bytes_read": read}

    def _step(self, step: str, loader: str, wrapper: Sequence[str] = ()) -> dict[str, Any]:
        job = replace(self._job, loader=loader)
        limit = job.warmup + job.seconds + TIMEOUT_SECONDS
        # A user's own cache_dir would turn the defaults into something else.
        environment = {key: value for key, value in os.environ.items() if key != "FEEDLINE_CACHE_DIR"}
        if loader.startswith("baseline"):
            environment["PYTHONPATH"] = str(self._baseline)
        with tempfile.TemporaryDirectory() as scratch:
            result, log = Path(scratch, "result.json"), Path(scratch, "log")
            with log.open("wb") as output:
                process = subprocess.Popen(
                    [
                        *wrapper,
                        sys.executable,
                        "-m",
                        "benchmarks.compare.measure",
                        step,
                        json.dumps(asdict(job)),
                        result,
                    ],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    process_group=0,
                )
            try:
                status = process.wait(limit)
            except subprocess.TimeoutExpired:
                return {"problem": f"failed (no result within {limit:.0f} s)"}
            finally:
                # A worker left behind would take its core from the next loader.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            if status == 0:
                return dict(json.loads(result.read_text()))
            text = log.read_text(errors="replace").strip()
            print(text, file=sys.stderr)
            reason = text.splitlines()[-1] if text else "no message"
            return {"problem": f"failed (exit status {status}: {reason})", "log": text}
