"""What the commands have in common: `--json`, a scratch folder, the table and the exit status."""

import argparse
import json
import math
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from benchmarks import machine
from benchmarks.service import family
from benchmarks.service.findings import Finding, render

Measure = Callable[[argparse.Namespace, Path], Iterable[Finding]]


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--json", type=_new_file, metavar="FILE", help="save the figures, with hardware and versions")
    return parser


def at_least(least: float) -> Callable[[str], float]:
    """An argument's type: numbers of the same type as `least`, from it upwards."""

    def number(text: str) -> float:
        if not least <= (value := type(least)(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return value

    return number


def run(parser: argparse.ArgumentParser, measure: Measure) -> NoReturn:
    """Calls `measure` with the arguments and a scratch folder, and exits with 1 if a target is missed."""
    args = parser.parse_args()
    # SIGTERM unwinds as Ctrl-C does. SIGINT is set too: a shell's background jobs ignore it, and so would our children.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    host = machine.describe()
    print(f"{host['cpu']}, {host['cores']} cores, load average {host['load_average']:.1f}.", flush=True)

    findings: list[Finding] = []
    try:
        with tempfile.TemporaryDirectory(prefix="feedline-") as scratch, family.adopted():
            for finding in measure(args, Path(scratch)):
                findings.append(finding)
                if sys.stderr.isatty():
                    print(f"Measured: {finding.name}", file=sys.stderr)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if findings:
            print(f"\n{render(findings)}")

    met = not any(finding.met is False for finding in findings)
    if args.json:
        settings = {name: value for name, value in vars(args).items() if name != "json"}
        everything = {"machine": host, **settings, "met": met, "findings": [asdict(each) for each in findings]}
        args.json.write_text(json.dumps(everything, indent=2) + "\n")
    sys.exit(int(not met))


def _new_file(text: str) -> Path:
    if (path := Path(text)).is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"must name a file in a folder that exists, got {text}")
    return path
