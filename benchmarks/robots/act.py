"""LeRobot's own ACT policy trains on Feedline's batches, which a daemon serves into LeRobot's environment."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.harness import COUNT, Figure, benchmark, usable_cores
from benchmarks.processes import Daemon
from benchmarks.robots.environment import InLeRobot, environment_folder
from benchmarks.robots.episodes import lerobot_folder


@benchmark
@click.argument("source", type=lerobot_folder)
@click.option("--lerobot", type=environment_folder, default=".venv-lerobot", metavar="FOLDER", help="Its environment.")
@click.option("--rows", type=COUNT, default=1000, help="The most rows to compare with LeRobot's items.")
@click.option("--steps", type=click.IntRange(min=0), default=5, help="Optimizer steps on each loader's batches.")
def act(scratch: Path, source: Path, lerobot: Path, rows: int, steps: int) -> Iterator[Figure]:
    """Compares the batches and statistics of a LeRobot v3.0 set with LeRobot's, and then the losses of ACT on both."""
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    (link := scratch / "set").symlink_to(source)  # The daemon's socket lies beside the folder that it is given.
    with (
        Daemon(link, workers=usable_cores()) as daemon,
        InLeRobot(lerobot, scratch, "benchmarks.robots.act_trainer", daemon.address, source, rows, steps) as trainer,
    ):
        while figure := trainer.read_json():
            yield Figure(*figure)
