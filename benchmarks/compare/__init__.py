"""Feedline and its peers side by side, in alternating rounds on the same cores."""

import fnmatch
import importlib.util
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.compare import disk
from benchmarks.compare.cases import CASES, LOADERS, Case, Job, Timing
from benchmarks.compare.rounds import Rounds, install_baseline
from benchmarks.harness import COUNT, SECONDS, describe_machine, output_file, usable_cores
from benchmarks.workloads import WORKLOADS, count_originals, images_option, make_dataset

COLUMNS = "{:<17}{:>9}{:>18}{:>10}{:>10}{:>9}{:>8}{:>8}{:>7}  {}"
HEADINGS = ("loader", "images/s", "min–max", "feedline", "by round", "seconds", "in all", "layout", "error", "settings")
LEGEND = (
    "images/s: the median of the rounds, without start-up. feedline: the first row's median over this loader's.\n"
    "by round: the median of that ratio within each round. seconds: from opening the loader to its last batch.\n"
    "in all: this loader's seconds over the first row's. error: mean distance from OpenCV, in 8-bit levels;\n"
    "for a crop, from the window of its file that matches best, on a thumbnail."
)


def _matching_cases(pattern: str) -> list[str]:
    if not (names := fnmatch.filter(CASES, pattern)):
        raise ValueError(f"{pattern} matches none of {', '.join(CASES)}")
    return names


def _saved_results(text: str) -> dict[str, Any]:
    try:
        saved = json.loads(Path(text).read_text())
        cases = {name: saved["cases"][name] for name in CASES if name in saved["cases"]}
        return {"machine": saved["machine"], "cases": cases}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{text} is not a file that --json saved ({error!r})") from None


@click.command
@images_option("drive")
@images_option("photo")
@images_option("large")
@click.option(
    "--case",
    "cases",
    type=_matching_cases,
    multiple=True,
    metavar="NAME",
    help=f"Run this case, or those that match a pattern such as 'first-*'. It can be repeated. {', '.join(CASES)}.",
)
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another checkout of Feedline, for the cases nocache-* and epochs-*.",
)
@click.option(
    "--loader",
    "loaders",
    type=click.Choice([*LOADERS, "all"]),
    multiple=True,
    help="Run this loader. It can be repeated. The default is those that can be the fastest in each case.",
)
@click.option("--rounds", type=COUNT, default=3, help="Measurements of each loader.")
@click.option("--seconds", type=SECONDS, default=3.0, help="The length of a measurement that is not of whole epochs.")
@click.option("--warmup", type=SECONDS, default=0.75, help="Untimed seconds before such a measurement.")
@click.option(
    "--settle", type=click.FloatRange(min=0), default=12.0, help="Seconds from freeing a cache to filling one."
)
@click.option(
    "--files", type=click.IntRange(min=128), default=4096, help="Copies to read. Fewer may fit the processor's cache."
)
@click.option("--cores", type=click.IntRange(1, usable_cores()), help="Keep every loader to this many cores.")
@click.option("--workers", type=COUNT, help="Feedline's worker processes.")
@click.option("--threads", type=COUNT, help="Feedline's threads in each worker.")
@click.option("--json", "json_file", type=output_file, metavar="FILE", help="Save every round, setting and version.")
@click.option("--chart", type=output_file, metavar="FILE", help="Draw the results, as .svg or .png.")
@click.option(
    "--from", "saved", type=_saved_results, metavar="FILE", help="Keep what --json saved, and run only each --case."
)
def compare(
    cases: tuple[list[str], ...],
    loaders: tuple[str, ...],
    cores: int | None,
    json_file: Path | None,
    chart: Path | None,
    saved: dict[str, Any] | None,
    **options: Any,
) -> None:
    """Times Feedline and its peers on shuffled float32 batches. It exits with 1 if a loader is missing or fails."""
    if chart and (chart.suffix not in (".svg", ".png") or not importlib.util.find_spec("matplotlib")):
        raise click.UsageError("--chart needs matplotlib, and a name that ends in .svg or .png.")
    names = [name for name in CASES if any(name in each for each in cases) or not (cases or saved)]
    for name in list(names):
        if need := _unmet_need(CASES[name], options["baseline"]):
            if cases:
                raise click.UsageError(f"The case {name} needs {need}.")
            print(f"The case {name} is left out, because it needs {need}.")
            names.remove(name)
    plan = {name: chosen for name in names if (chosen := _choose_loaders(CASES[name], loaders))}
    if names and not plan:
        raise click.UsageError(f"None of {', '.join(loaders)} takes part in {', '.join(names)}.")
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])  # Child processes inherit this.
    machine = describe_machine() if plan else saved["machine"]
    if saved and any(saved["machine"][key] != machine[key] for key in ("cpu", "cores")):
        raise click.UsageError("The saved results are from another processor or number of cores. Leave out --from.")
    print(f"{machine['cpu']}, {machine['cores']} cores.")

    results = {"machine": machine, "cases": saved["cases"] if saved else {}}
    kept = [(name, summary) for name, summary in results["cases"].items() if name not in plan]
    for name, summary in itertools.chain(kept, _run_cases(plan, options)):
        results["cases"][name] = summary
        print(f"\n{_table(name, summary)}\n", flush=True)
        # The file is written after every case, so that --from can continue an interrupted run.
        if json_file:
            json_file.write_text(json.dumps(results, indent=1) + "\n")
    print(LEGEND)
    if chart:
        from benchmarks.compare.chart import draw

        draw(results, chart)
    sys.exit(int(any("problem" in row for case in results["cases"].values() for row in case["loaders"].values())))


def _unmet_need(case: Case, baseline: Path | None) -> str | None:
    if not baseline and any(name.startswith("baseline") for name in case.others):
        return "--baseline"
    if case.timing is Timing.COLD and not disk.can_limit_memory():
        return "the right to make a memory cgroup, which root usually has"
    return None


def _choose_loaders(case: Case, named: tuple[str, ...]) -> list[str]:
    if not named:
        return list(case.usual_loaders)
    return [name for name in (*case.usual_loaders, *case.slower) if name in named or "all" in named]


def _run_cases(plan: dict[str, list[str]], options: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    with tempfile.TemporaryDirectory(prefix="feedline-") as installed:
        baseline = options["baseline"] and install_baseline(options["baseline"], Path(installed))
        for (key, share), names in itertools.groupby(plan, lambda name: (CASES[name].workload, CASES[name].files)):
            workload = WORKLOADS[key]
            files = int(options["files"] * share) // workload.batch_size * workload.batch_size
            with tempfile.TemporaryDirectory(prefix="feedline-") as scratch:
                folder = make_dataset(Path(scratch, "images"), workload.camera, files, options[workload.camera.name])
                for name in names:
                    yield name, _run_case(name, plan[name], folder, baseline, options)


def _run_case(
    name: str, loaders: list[str], folder: Path, baseline: Path | None, options: dict[str, Any]
) -> dict[str, Any]:
    case, started, load = CASES[name], time.monotonic(), os.getloadavg()[0]
    pool = {key: options[key] for key in ("workers", "threads") if options[key]}
    lengths = {"seconds": options["seconds"], "warmup": options["warmup"], "epochs": case.timing.epochs}
    job = Job(case.subject, name, str(folder), str(folder.parent), usable_cores(), feedline_options=pool, **lengths)
    runs = Rounds(job, baseline, options["settle"]).run(loaders, options["rounds"])
    workload, images = job.workload, options[job.workload.camera.name]
    return {
        "timing": case.timing,
        "size": workload.size,
        "batch_size": workload.batch_size,
        "synthetic": not images,
        "samples": count_originals(workload.camera, len(job.paths), images),
        "files": len(job.paths),
        "bytes": sum(map(os.path.getsize, job.paths)),
        # These are kept with each case, since one file can hold the cases of several runs.
        **{key: options[key] for key in ("rounds", "seconds", "warmup", "settle")},
        "load_average": load,
        "wall_seconds": time.monotonic() - started,
        "loaders": _summarize(runs, case.subject),
    }


def _summarize(results: dict[str, list[dict[str, Any]]], subject: str) -> dict[str, dict[str, Any]]:
    """A row for each loader. Its ratios are the subject's rate over its own."""
    rates = {name: [run["rate"] for run in runs] for name, runs in results.items() if "problem" not in runs[-1]}
    loaders: dict[str, dict[str, Any]] = {}
    for name, runs in results.items():
        row = loaders[name] = {"runs": runs}
        if name not in rates:
            row["problem"] = runs[-1]["problem"]
            continue
        row.update(median=median(rates[name]), min=min(rates[name]), max=max(rates[name]))
        if "wall_seconds" in runs[0]:
            row["seconds"] = median(run["wall_seconds"] for run in runs)
        if subject in rates and name != subject:
            row["ratio"] = median(rates[subject]) / row["median"]
            # Pairing runs of the same round cancels slow drift in the machine's speed.
            pairs = zip(rates[subject], rates[name], strict=True)
            row["round_ratio"] = median(ours / theirs for ours, theirs in pairs)
            if "seconds" in row:
                row["total_ratio"] = row["seconds"] / loaders[subject]["seconds"]
    return loaders


def _table(name: str, summary: dict[str, Any]) -> str:
    height, width = summary["size"]
    kilobytes = summary["bytes"] / summary["files"] / 1000
    lines = [
        f"{name} ({summary['timing']}): {summary['files']:,} files of {kilobytes:.0f} kB on average, "
        f"from {summary['samples']:,} {'made-up ' if summary['synthetic'] else ''}images, "
        f"to {height}×{width} in batches of {summary['batch_size']}",
        COLUMNS.format(*HEADINGS),
        *(_row(loader, row) for loader, row in summary["loaders"].items()),
    ]
    return "\n".join(lines)


def _row(loader: str, row: dict[str, Any]) -> str:
    if "problem" in row:
        return f"{loader:<17} {row['problem']}"
    runs = row["runs"]
    checked = "layout" in runs[0]
    sizes = {key: f"{runs[0][key] / 1e6:,.0f}MB" for key in ("memory_limit", "bytes_read") if key in runs[0]}
    return COLUMNS.format(
        loader,
        f"{row['median']:,.0f}",
        f"{row['min']:,.0f}–{row['max']:,.0f}",
        f"{row['ratio']:.2f}×" if "ratio" in row else "",
        f"{row['round_ratio']:.2f}×" if "ratio" in row else "",
        f"{row['seconds']:.2f}" if "seconds" in row else "",
        f"{row['total_ratio']:.2f}×" if "total_ratio" in row else "",
        runs[0]["layout"] if checked else "",
        f"{max(run['error_levels'] for run in runs):.2f}" if checked else "",
        " ".join(f"{key}={value}" for key, value in (runs[0]["settings"] | sizes).items()) or "defaults",
    )
