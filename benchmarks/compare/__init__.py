"""Feedline and its peers side by side, in alternating rounds on the same cores. Each measurement is a new process."""

import contextlib
import functools
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.compare.cases import CASES, LOADERS, Case, Job
from benchmarks.harness import COUNT, SECONDS, alternate, describe_machine, output_file, usable_cores
from benchmarks.workloads import WORKLOADS, count_originals, images_option, make_dataset

# A measurement gets this long for its imports, start-up, compiling and check, or for the trainers' epochs.
TIMEOUT_SECONDS = 300
COLUMNS = "{:<16}{:>9}{:>18}{:>10}{:>10}{:>8}{:>7}  {}"
HEADINGS = ("loader", "images/s", "min–max", "feedline", "by round", "layout", "error", "settings")
LEGEND = (
    "images/s: the median of the rounds. feedline: Feedline's median over this loader's.\n"
    "by round: the median of that ratio within each round. error: mean distance from OpenCV, in 8-bit levels;\n"
    "for a crop, from the window of its file that matches best, on a thumbnail."
)


def _saved_results(text: str) -> dict[str, Any]:
    try:
        saved = json.loads(Path(text).read_text())
        return {key: saved[key] for key in ("machine", "cases")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{text} is not a file that --json saved ({error!r})") from None


@click.command
@images_option("drive")
@images_option("photo")
@images_option("large")
@click.option("--case", "cases", type=click.Choice(CASES), multiple=True, help="Run this case. It can be repeated.")
@click.option(
    "--loader",
    "loaders",
    type=click.Choice([*LOADERS, "all"]),
    multiple=True,
    help="Run this loader. It can be repeated. The default is those that can be the fastest in each case.",
)
@click.option("--rounds", type=COUNT, default=3, help="Measurements of each loader.")
@click.option("--seconds", type=SECONDS, default=3.0, help="The length of each measurement.")
@click.option("--warmup", type=SECONDS, default=0.75, help="Untimed seconds after the first batch.")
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
    cases: tuple[str, ...],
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
    names = cases or (() if saved else CASES)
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
    for name in CASES:
        if name in plan:
            results["cases"][name] = _run_case(name, plan[name], options)
        if name in results["cases"]:
            print(f"\n{_table(name, results['cases'][name])}\n", flush=True)
        # The file is written after every case, so that --from can continue an interrupted run.
        if json_file:
            json_file.write_text(json.dumps(results, indent=1) + "\n")
    print(LEGEND)
    if chart:
        from benchmarks.compare.chart import draw

        draw(results, chart)
    sys.exit(int(any("problem" in row for case in results["cases"].values() for row in case["loaders"].values())))


def _choose_loaders(case: Case, named: tuple[str, ...]) -> list[str]:
    if not named:
        return list(case.usual_loaders)
    return [name for name in (*case.usual_loaders, *case.slower) if name in named or "all" in named]


def _run_case(name: str, loaders: list[str], options: dict[str, Any]) -> dict[str, Any]:
    case, started, load = CASES[name], time.monotonic(), os.getloadavg()[0]
    workload = WORKLOADS[case.workload]
    files = int(options["files"] * case.files) // workload.batch_size * workload.batch_size
    images = options[workload.camera.name]
    pool = {key: options[key] for key in ("workers", "threads") if options[key]}
    problems: dict[str, dict[str, Any]] = {}

    with tempfile.TemporaryDirectory(prefix="feedline-") as scratch:
        folder = make_dataset(Path(scratch, "images"), workload.camera, files, images)
        size = sum(path.stat().st_size for path in folder.iterdir())

        def run(loader: str) -> dict[str, Any]:
            """A loader that has had a problem is not run again."""
            job = Job(loader, name, str(folder), scratch, usable_cores(), options["seconds"], options["warmup"], pool)
            result = problems.get(loader) or _run_measurement(job)
            if "problem" in result:
                problems[loader] = result
            print(f"{name}, {loader}:", result.get("problem") or f"{result['rate']:,.0f} images/s", file=sys.stderr)
            return result

        runs = alternate({loader: functools.partial(run, loader) for loader in loaders}, options["rounds"])
    return {
        "timing": case.timing,
        "size": workload.size,
        "batch_size": workload.batch_size,
        "synthetic": not images,
        "samples": count_originals(workload.camera, files, images),
        "files": files,
        "bytes": size,
        # These are kept with each case, since one file can hold the cases of several runs.
        **{key: options[key] for key in ("rounds", "seconds", "warmup")},
        "load_average": load,
        "wall_seconds": time.monotonic() - started,
        "loaders": _summarize(runs, case.subject),
    }


def _run_measurement(job: Job) -> dict[str, Any]:
    limit = job.warmup + job.seconds + TIMEOUT_SECONDS
    with tempfile.TemporaryDirectory() as scratch:
        result, log = Path(scratch, "result.json"), Path(scratch, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.compare.measure", json.dumps(asdict(job)), result],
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
        if subject in rates and name != subject:
            row["ratio"] = median(rates[subject]) / row["median"]
            # Pairing runs of the same round cancels slow drift in the machine's speed.
            pairs = zip(rates[subject], rates[name], strict=True)
            row["round_ratio"] = median(ours / theirs for ours, theirs in pairs)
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
        return f"{loader:<16} {row['problem']}"
    runs = row["runs"]
    checked = "layout" in runs[0]
    return COLUMNS.format(
        loader,
        f"{row['median']:,.0f}",
        f"{row['min']:,.0f}–{row['max']:,.0f}",
        f"{row['ratio']:.2f}×" if "ratio" in row else "",
        f"{row['round_ratio']:.2f}×" if "ratio" in row else "",
        runs[0]["layout"] if checked else "",
        f"{max(run['error_levels'] for run in runs):.2f}" if checked else "",
        " ".join(f"{key}={value}" for key, value in runs[0]["settings"].items()) or "defaults",
    )
