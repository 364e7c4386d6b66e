"""The time to the first batch and the memory of all processes, with a million paths and with ten million."""

import argparse
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.service import command, family, frames, tree
from benchmarks.service.child import PATIENCE_SECONDS, Child
from benchmarks.service.findings import Finding, spread

FIRST_BATCH_SECONDS = 3
MEGABYTES = 500
PARTS = 10
GROWTH = 12
BATCHES = 100
NOTES = f"""Two workers. Files are hard links, {tree.PER_CLASS:,} to a class, in folders that the kernel has cached.
The longer list reaches them by {PARTS} routes, through symbolic links, so that no two paths are the same.
PSS is the peak over {BATCHES} batches, of trainer, daemon and workers, with the trainer's own list and the buffers."""


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    print(frames.DESCRIPTION, NOTES, sep="\n", flush=True)
    samples, root = args.samples, scratch / "dataset"
    folder = tree.plant(root, frames.make_frames(scratch / "frames", 64), PARTS, samples)
    _first_batch({"source": str(scratch / "frames")}, 64)  # Compiles the kernels, if they are not yet.

    costs = {}
    for kind, job in (("folder", {"source": str(folder)}), ("list", {"source": str(root), "listed": [1, samples]})):
        seconds = [_first_batch(job, samples) for _ in range(args.runs)]
        costs[kind] = median(seconds), _peak_megabytes(job)
        name = f"{kind} of {samples:,}"
        yield Finding.at_most(f"{name}: first batch", costs[kind][0], FIRST_BATCH_SECONDS, "s", spread(seconds))
        yield Finding.at_most(f"{name}: PSS", costs[kind][1], MEGABYTES, "MB")

    job, name = {"source": str(root), "listed": [PARTS, samples]}, f"list of {PARTS * samples:,}"
    seconds = [_first_batch(job, PARTS * samples) for _ in range(args.runs)]
    for what, cost, base, unit in zip(
        ("first batch", "PSS"), (median(seconds), _peak_megabytes(job)), costs["list"], ("s", "MB"), strict=True
    ):
        yield Finding.at_most(f"{name}: {what}", cost, GROWTH * base, unit, f"{cost / base:.1f}× of {GROWTH}× allowed")


def _trainer(job: dict[str, Any], batches: int) -> Child:
    options = frames.OPTIONS | {"workers": 2, "cache": 0}
    return Child("benchmarks.service.trainer", json.dumps(job | {"options": options, "batches": batches}))


def _first_batch(job: dict[str, Any], samples: int) -> float:
    with _trainer(job, 0) as trainer:
        report = trainer.answer()
    family.kill_descendants()  # Ending workers would take cores from the next run.
    if report["batches"] != (expected := math.ceil(samples / frames.OPTIONS["batch_size"])):
        raise RuntimeError(f"An epoch of {samples:,} samples has {report['batches']:,} batches, not {expected:,}.")
    return float(report["since_call"])


def _peak_megabytes(job: dict[str, Any]) -> float:
    """In a run of its own, as reading PSS walks the page tables and would slow a timed one."""
    peak, deadline = 0.0, time.monotonic() + PATIENCE_SECONDS
    with _trainer(job, BATCHES) as trainer:
        while not trainer.has_spoken(0.05) and time.monotonic() < deadline:
            peak = max(peak, family.pss_megabytes(family.descendants()))
        trainer.answer()
        peak = max(peak, family.pss_megabytes(family.descendants()))
    family.kill_descendants()
    return peak


if __name__ == "__main__":
    parser = command.parser_for("scale", __doc__)
    add = parser.add_argument
    add("--samples", type=command.at_least(1), default=1_000_000, help="in the smaller set (default: a million)")
    add("--runs", type=command.at_least(1), default=3, help="timed starts of each kind (default: 3)")
    command.run(parser, measure)
