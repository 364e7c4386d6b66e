"""Runs Feedline and its peers side by side: `python -m benchmarks.compare --help`."""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import arguments, machine, report
from benchmarks.dataset import copy_samples
from benchmarks.job import BATCH_SIZE, Job
from benchmarks.rounds import alternate
from benchmarks.summary import summarize
from benchmarks.synthetic import make_samples
from benchmarks.workloads import WORKLOADS


def main() -> int:
    """Returns 1 if a loader was missing or failed, so that a script can't take a part for the whole."""
    args = arguments.parse()
    if args.cores:
        machine.keep_to_cores(args.cores)
    host = machine.describe()
    print(f"{host['cpu']}, {host['cores']} cores. Shuffled float32 batches of {BATCH_SIZE}, no cache.")

    summaries: dict[str, dict[str, Any]] = {}
    timing = {"rounds": args.rounds, "seconds": args.seconds, "warmup": args.warmup}
    for name in dict.fromkeys(args.workloads):
        summaries[name] = _compare(name, args)
        print(f"\n{report.render(name, summaries[name])}\n", flush=True)
        if args.json:
            everything = {"machine": host, "batch_size": BATCH_SIZE, **timing, "workloads": summaries}
            args.json.write_text(json.dumps(everything, indent=2) + "\n")
    print(report.LEGEND)
    return int(any("problem" in row for each in summaries.values() for row in each["loaders"].values()))


def _compare(name: str, args: argparse.Namespace) -> dict[str, Any]:
    workload, given = WORKLOADS[name], getattr(args, name)
    options = {key: value for key in ("workers", "threads") if (value := getattr(args, key))}
    with tempfile.TemporaryDirectory(prefix="feedline-benchmark-") as scratch:
        samples = given or make_samples(workload.camera, Path(scratch, "samples"))
        folder = Path(scratch, name)
        total_bytes = copy_samples(samples, folder, args.files)
        jobs = [
            Job(loader, name, str(folder), machine.usable_cores(), args.seconds, args.warmup, options)
            for loader in dict.fromkeys(args.loaders)
        ]
        results = alternate(jobs, args.rounds)
    return {
        "size": workload.size,
        "synthetic": not given,
        "samples": min(len(samples), args.files),
        "files": args.files,
        "bytes": total_bytes,
        **summarize(results),
    }


if __name__ == "__main__":
    # Unwinds as Ctrl-C does, so that the copies and the running measurement go too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
