"""The command line of `python -m benchmarks.compare`."""

import argparse
import math
import os
from pathlib import Path

from benchmarks.dataset import find_images
from benchmarks.job import BATCH_SIZE
from benchmarks.loaders import LOADERS
from benchmarks.workloads import WORKLOADS

MIN_FILES = 4096


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compare",
        description="Runs Feedline and its peers in alternating rounds on the same cores.",
    )
    add = parser.add_argument
    for name in WORKLOADS:
        add(f"--{name}", type=_images, metavar="FOLDER", help=f"images for {name} (default: made up)")
    for option, names in (("--workloads", list(WORKLOADS)), ("--loaders", list(LOADERS))):
        add(option, nargs="+", choices=names, default=names, metavar="NAME", help=f"of {', '.join(names)}")
    add("--rounds", type=_count, default=5, help="measurements of each loader (default: 5)")
    add("--seconds", type=_seconds, default=4.0, help="timed in each measurement (default: 4)")
    add("--warmup", type=_seconds, default=1.5, help="untimed seconds after the first batch (default: 1.5)")
    add("--files", type=_count, default=MIN_FILES, help=f"copies to read (default and least: {MIN_FILES})")
    add("--cores", type=_count, help="keep every loader to this many cores (default: all)")
    add("--workers", type=_count, help="Feedline's worker processes (default: its own choice)")
    add("--threads", type=_count, help="Feedline's threads in each worker (default: its own choice)")
    add("--json", type=Path, metavar="FILE", help="save every measurement, with the hardware and versions")

    args = parser.parse_args()
    if args.files < MIN_FILES or args.files % BATCH_SIZE:
        parser.error(f"--files must be a multiple of {BATCH_SIZE} and at least {MIN_FILES}, got {args.files}")
    if args.cores and args.cores > (available := len(os.sched_getaffinity(0))):
        parser.error(f"--cores must be at most {available} here, got {args.cores}")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, got {args.json}")
    return args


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
