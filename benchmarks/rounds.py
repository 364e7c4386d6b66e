"""Runs the loaders in turn, each measurement in a fresh process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.job import Job

# Beyond the warm-up and the timing: imports, start-up, compiling kernels and the check, or the trainers' epochs.
PATIENCE_SECONDS = 300


def alternate(jobs: list[Job], rounds: int) -> dict[str, list[dict[str, Any]]]:
    """Each loader's results by round. One that has a problem ends with it, and is not run again."""
    results: dict[str, list[dict[str, Any]]] = {job.loader: [] for job in jobs}
    for number in range(rounds):
        # Rotated, so that a machine that speeds up or slows down during a round favours nobody.
        first = number % len(jobs)
        for job in jobs[first:] + jobs[:first]:
            runs = results[job.loader]
            if runs and "problem" in runs[-1]:
                continue
            runs.append(_run(job))
            outcome = runs[-1].get("problem") or f"{runs[-1]['rate']:,.0f} images/s"
            print(f"{job.case_name} {number + 1}/{rounds}  {job.loader}: {outcome}", file=sys.stderr)
    return results


def _run(job: Job) -> dict[str, Any]:
    limit = job.warmup + job.seconds + PATIENCE_SECONDS
    with tempfile.TemporaryDirectory() as scratch:
        result, log = Path(scratch, "result.json"), Path(scratch, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.measure", json.dumps(asdict(job)), result],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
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
