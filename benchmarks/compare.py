"""Runs Feedline and its peers side by side: `python -m benchmarks.compare --help`."""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import arguments, machine, report, targets
from benchmarks.cases import CASES
from benchmarks.dataset import Folders
from benchmarks.job import Job
from benchmarks.rounds import alternate
from benchmarks.summary import summarize
from benchmarks.workloads import CAMERAS, WORKLOADS


def main() -> int:
    """Returns 1 if a loader was missing or failed, so that a script can't take a part for the whole."""
    args = arguments.parse()
    if args.cores:
        machine.keep_to_cores(args.cores)
    host = _host(args)
    print(f"{host['cpu']}, {host['cores']} cores. Shuffled float32 batches.")

    cases: dict[str, Any] = args.saved["cases"] if args.saved else {}
    with tempfile.TemporaryDirectory(prefix="feedline-benchmark-") as scratch:
        folders = Folders(Path(scratch), {name: getattr(args, name) for name in CAMERAS})
        for name in CASES:
            if loaders := args.plan.get(name):
                cases[name] = _compare(name, loaders, folders, args)
            if name in cases:
                print(f"\n{report.render_case(name, cases[name])}\n", flush=True)
            results = {"machine": host, "targets": targets.judge(cases), "cases": cases}
            # After every case, so that an interrupted run can be continued with --from.
            if args.json:
                args.json.write_text(json.dumps(results, indent=1) + "\n")
    print(f"{report.LEGEND}\n\n{report.render_targets(results['targets'])}")
    if args.chart:
        from benchmarks import chart

        chart.draw(results, args.chart)
    return int(any("problem" in row for each in cases.values() for row in each["loaders"].values()))


def _host(args: argparse.Namespace) -> dict[str, Any]:
    if not args.plan:
        return dict(args.saved["machine"])
    host = machine.describe()
    for key in ("cpu", "cores"):
        if args.saved and (saved := args.saved["machine"][key]) != host[key]:
            sys.exit(f"The saved results have {key} = {saved}, and this run would have {host[key]}. Leave out --from.")
    return host


def _compare(name: str, loaders: list[str], folders: Folders, args: argparse.Namespace) -> dict[str, Any]:
    case, started, load = CASES[name], time.monotonic(), os.getloadavg()[0]
    workload = WORKLOADS[case.workload]
    files = int(args.files * case.files) // workload.batch_size * workload.batch_size
    folder, contents = folders.get(workload.camera, files)
    options = {key: value for key in ("workers", "threads") if (value := getattr(args, key))}
    with tempfile.TemporaryDirectory(prefix="feedline-benchmark-") as scratch:
        jobs = [
            Job(loader, name, str(folder), scratch, machine.usable_cores(), args.seconds, args.warmup, options)
            for loader in loaders
        ]
        results = alternate(jobs, args.rounds)
    return {
        "timing": case.timing,
        "size": workload.size,
        "batch_size": workload.batch_size,
        **contents,
        # Kept with each case, since one file can hold the cases of several runs.
        **{key: getattr(args, key) for key in ("rounds", "seconds", "warmup")},
        "load_average": load,
        "wall_seconds": time.monotonic() - started,
        "loaders": summarize(results, case.subject),
    }


if __name__ == "__main__":
    # Unwinds as Ctrl-C does, so that the copies and the running measurement go too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
