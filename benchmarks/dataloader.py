"""`feedline.torch.DataLoader` against torch's, in the same program with the same persistent workers."""

import functools
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import click

from benchmarks.harness import COUNT, Figure, alternate, benchmark, median_seconds, usable_cores
from benchmarks.workloads import WORKLOADS, images_option, make_dataset

CASES = {
    "folder": "ImageFolder, no cache",
    "cached": "ImageFolder, from the second epoch on",
    "opaque": "the same transform in a Dataset of the user's own",
    "tiny": "32×32 images from memory, as float32",
    "tiny-bytes": "32×32 images from memory, as uint8",
    "memory": "8 workers and a list of dicts",
}


@benchmark
@images_option("photo")
@click.option("--files", type=COUNT, default=2048, help="Photos in the dataset.")
@click.option("--records", type=COUNT, default=1_000_000, help="Dicts in the dataset whose memory is measured.")
@click.option("--rounds", type=COUNT, default=5, help="Alternating rounds.")
@click.option("--only", type=click.Choice(list(CASES)), multiple=True, help="Measure only these cases.")
def dataloader(
    scratch: Path, photo: list[Path] | None, files: int, records: int, rounds: int, only: tuple[str, ...]
) -> Iterator[Figure]:
    """Measures whole epochs after the first, the time to the first batch, and memory. It needs torchvision."""
    (scratch / "photos").mkdir()
    make_dataset(scratch / "photos/all", WORKLOADS["photo"].camera, files, photo)
    shutil.rmtree(scratch / "photos/all-originals", ignore_errors=True)  # It would be a second class.
    for case in only or CASES:
        size, workers = (records, 8) if case == "memory" else (50_000, usable_cores())
        runs = {
            kind: functools.partial(_run, case, kind, scratch / "photos", workers, size)
            for kind in ("torch", "feedline")
        }
        results, unit = alternate(runs, rounds), "bytes" if case == "memory" else "rate"
        torchs, ours = ([each[unit] for each in results[kind]] for kind in runs)
        ratios = [own / other for own, other in zip(ours, torchs, strict=True)]
        scale, units = (1e6, "MB of PSS in all processes") if case == "memory" else (1, "samples/s")
        note = f"{median(ours) / scale:,.0f} against {median(torchs) / scale:,.0f} {units}"
        yield Figure(CASES[case], median(ratios), "×", f"{note}; {min(ratios):.2f}–{max(ratios):.2f}")
        for kind in runs if case in ("folder", "opaque", "memory") else ():
            yield median_seconds(
                f"{CASES[case]}, first batch of {kind}", [each["first_batch"] for each in results[kind]]
            )


def _run(*arguments: object) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.dataloader_trainer", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
