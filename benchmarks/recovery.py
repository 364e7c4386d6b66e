"""What each fault costs a trainer, and how soon nothing is left of a trainer or a daemon that ends."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks.service import command, endings, faults, frames
from benchmarks.service.findings import Finding

FILES = 2048
PARTS = {"faults": faults.measure, "endings": endings.measure}


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    print(frames.DESCRIPTION, flush=True)
    folder = scratch / "frames"
    frames.make_frames(folder, FILES)
    for name in [args.only] if args.only else PARTS:
        yield from PARTS[name](folder)


if __name__ == "__main__":
    parser = command.parser_for("recovery", __doc__)
    parser.add_argument("--only", choices=list(PARTS), help="run one part (default: both)")
    command.run(parser, measure)
