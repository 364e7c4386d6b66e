"""The command line of `python -m benchmarks.compare`."""

import argparse
import importlib.util
import json
import math
import os
from pathlib import Path
from typing import Any

from benchmarks.cases import CASES, Case
from benchmarks.dataset import find_images
from benchmarks.loaders import LOADERS
from benchmarks.workloads import BATCH_SIZE, CAMERAS

MIN_FILES = 4096


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compare",
        description="Runs Feedline and its peers in alternating rounds on the same cores.",
    )
    add = parser.add_argument
    for name in CAMERAS:
        add(f"--{name}", type=_images, metavar="FOLDER", help=f"the {name} images (default: made up)")
    add("--cases", nargs="+", choices=CASES, metavar="NAME", help=f"of {', '.join(CASES)} (default: all)")
    add(
        "--loaders",
        nargs="+",
        choices=[*LOADERS, "all"],
        metavar="NAME",
        help=f"all, or some of {', '.join(LOADERS)} (default: those that can be the fastest in each case)",
    )
    add("--rounds", type=_count, default=3, help="measurements of each loader (default: 3)")
    add("--seconds", type=_seconds, default=3.0, help="timed in each measurement (default: 3)")
    add("--warmup", type=_seconds, default=0.75, help="untimed seconds after the first batch (default: 0.75)")
    add("--files", type=_count, default=MIN_FILES, help=f"copies to read (default and least: {MIN_FILES})")
    add("--cores", type=_count, help="keep every loader to this many cores (default: all)")
    add("--workers", type=_count, help="Feedline's worker processes (default: its own choice)")
    add("--threads", type=_count, help="Feedline's threads in each worker (default: its own choice)")
    add("--json", type=_output, metavar="FILE", help="save every measurement, with the hardware and versions")
    add("--chart", type=_output, metavar="FILE", help="draw the targets, as .svg or .png")
    add(
        "--from",
        dest="saved",
        type=_saved,
        metavar="FILE",
        help="start from what --json saved: run only the cases that --cases names, and keep the rest",
    )

    args = parser.parse_args()
    if args.files < MIN_FILES or args.files % BATCH_SIZE:
        parser.error(f"--files must be a multiple of {BATCH_SIZE} and at least {MIN_FILES}, got {args.files}")
    if args.cores and args.cores > (available := len(os.sched_getaffinity(0))):
        parser.error(f"--cores must be at most {available} here, got {args.cores}")
    # The chart is drawn last, so its faults are better found now.
    if args.chart and args.chart.suffix not in (".svg", ".png"):
        parser.error(f"--chart must end in .svg or .png, got {args.chart}")
    if args.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib: pip install -r benchmarks/requirements.txt")
    names = args.cases or ([] if args.saved else CASES)
    args.plan = {name: chosen for name in names if (chosen := _loaders(CASES[name], args.loaders))}
    if names and not args.plan:
        parser.error(f"none of {', '.join(args.loaders)} takes part in {', '.join(names)}")
    return args


def _loaders(case: Case, named: list[str] | None) -> list[str]:
    if named is None:
        return list(case.usual_loaders)
    return [name for name in (*case.usual_loaders, *case.slower) if name in named or "all" in named]


def _output(text: str) -> Path:
    if (path := Path(text)).is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"must name a file in a folder that exists, got {text}")
    return path


def _saved(text: str) -> dict[str, Any]:
    try:
        saved = json.loads(Path(text).read_text())
        return {key: saved[key] for key in ("machine", "cases")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{text} is not a file that --json saved ({error!r})") from None


def _images(text: str) -> list[Path]:
    if not (images := find_images(Path(text))):
        raise argparse.ArgumentTypeError(f"{text} is not a folder with images in it")
    return images


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, got {text}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, got {text}")
