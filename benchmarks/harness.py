"""What every benchmark shares: its command, alternating rounds, rates and the description of the machine."""

import functools
import itertools
import json
import math
import os
import platform
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from statistics import linear_regression, median
from typing import Any, NamedTuple, TypeVar

import click

from benchmarks import processes

T = TypeVar("T")
COUNT = click.IntRange(min=1)
SECONDS = click.FloatRange(min=0, min_open=True)


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    note: str = ""

    def __str__(self) -> str:
        decimals = 2 if self.unit in ("s", "×") or self.value < 10 else 1 if self.value < 100 else 0
        return f"{self.name}: {self.value:,.{decimals}f} {self.unit}" + (f" ({self.note})" if self.note else "")


def output_file(text: str) -> Path:
    """The type of an option that names a file to write. A bad name is refused before anything is measured."""
    if (path := Path(text)).is_dir() or not path.parent.is_dir():
        raise ValueError(f"must name a file in a folder that exists, got {text}")
    return path


def benchmark(measure: Callable[..., Iterable[Figure]]) -> click.Command:
    """Makes a command of a function that takes a scratch folder and its click options, and yields figures."""

    @click.command
    @click.option("--json", "json_file", type=output_file, metavar="FILE", help="Save the figures and the versions.")
    @functools.wraps(measure)
    def command(json_file: Path | None, **options: Any) -> None:
        machine, figures = describe_machine(), []
        print(f"{machine['cpu']}, {machine['cores']} cores, load average {machine['load_average']:.1f}.", flush=True)
        with tempfile.TemporaryDirectory(prefix="feedline-") as scratch, processes.adopting_orphans():
            for figure in measure(Path(scratch), **options):
                print(figure, flush=True)
                figures.append(figure._asdict())
        if json_file:
            results = {"machine": machine, "options": options, "figures": figures}
            json_file.write_text(json.dumps(results, indent=1, default=str) + "\n")

    return command


def alternate(cases: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Each case's results by round. The order rotates, so that a drift in the machine's speed favours none."""
    names, results = list(cases), {name: [] for name in cases}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(cases[name]())
    return results


def shares_of_first(rates: Mapping[str, Sequence[float]]) -> Iterator[Figure]:
    """Each later case's rate as a percentage of the first case's in the same round, as the median of the rounds."""
    base, *others = rates
    for name in others:
        shares = [100 * own / other for own, other in zip(rates[name], rates[base], strict=True)]
        note = f"{median(rates[name]):,.0f} against {median(rates[base]):,.0f} images/s"
        yield Figure(f"{name}, against {base}", median(shares), "%", f"{note}; {min(shares):.0f}–{max(shares):.0f}%")


def median_seconds(name: str, seconds: Sequence[float]) -> Figure:
    return Figure(name, median(seconds), "s", f"median of {len(seconds)}, {min(seconds):.2f}–{max(seconds):.2f} s")


def endless(stream: Iterable[T]) -> Iterator[T]:
    """A stream's batches, epoch after epoch."""
    return (batch for _ in itertools.count() for batch in stream)


def slope(arrivals: Sequence[tuple[float, int]]) -> float:
    """Images a second, from the time of each batch and the number of images that had arrived by then."""
    # Parallel workers finish in bursts. A slope through all arrivals, unlike a count over the elapsed
    # time, hardly depends on where in a burst the window happens to begin and end.
    return linear_regression(*zip(*arrivals, strict=True)).slope


def steady_part(epoch: Sequence[T]) -> Sequence[T]:
    """Leaves out the first and last eighth of a first epoch, which share the cores with start-up and the next epoch."""
    edge = len(epoch) // 8
    return epoch[edge : len(epoch) - edge]


def usable_cores() -> int:
    """The cores this process may run on, or its container's CPU quota where that is less."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # No such file, or a quota of "max".
        return cores


def describe_machine() -> dict[str, Any]:
    return {
        "cpu": _cpu_model(),
        "cores": usable_cores(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "load_average": os.getloadavg()[0],
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": dict(sorted((each.name.lower(), each.version) for each in metadata.distributions())),
    }


def _cpu_model() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
