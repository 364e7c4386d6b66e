"""timm's training recipe and a detector's augmentations, against torch's DataLoader with the same workers."""

import contextlib
import functools
import importlib
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median

import click
import psutil

from benchmarks.harness import COUNT, SECONDS, Figure, alternate, benchmark, endless, slope, usable_cores
from benchmarks.processes import descendants
from benchmarks.workloads import WORKLOADS, images_option, make_dataset

CASES = {"classification": "timm's recipe", "detection": "detection at 640"}
CACHES = {"no cache": 0, "cached": None}


@benchmark
@images_option("photo")
@click.option("--files", type=COUNT, default=1024, help="Photos in the dataset.")
@click.option("--rounds", type=COUNT, default=5, help="Alternating rounds.")
@click.option("--seconds", type=SECONDS, default=3.0, help="How long each loader is timed in a round.")
@click.option("--float32", is_flag=True, help="Deliver the detector's images as float32, and not as uint8.")
@click.option("--only", type=click.Choice(list(CASES)), multiple=True, help="Measure only these cases.")
def recipes(
    scratch: Path, photo: list[Path] | None, files: int, rounds: int, seconds: float, float32: bool, only: Sequence[str]
) -> Iterator[Figure]:
    """Measures steady rates, with no cache and cached. It needs timm, torchvision and Albumentations."""
    (scratch / "set").mkdir()
    originals = make_dataset(scratch / "photos", WORKLOADS["photo"].camera, files, photo)
    originals.rename(scratch / "set/images")
    for case in only or CASES:
        options = {"float32": float32} if case == "detection" else {}
        loaders = importlib.import_module(f"{__name__}.{case}").Loaders(scratch / "set", usable_cores(), **options)
        rates = _rates(loaders, rounds, seconds)
        peers = [name for name in rates if name not in CACHES]
        for name in peers:
            spread = f"{min(rates[name]):,.0f}–{max(rates[name]):,.0f}"
            yield Figure(f"{CASES[case]}, {name}", median(rates[name]), "images/s", spread)
        best = max(peers, key=lambda name: median(rates[name]))
        for name in CACHES:
            ratios = [own / other for own, other in zip(rates[name], rates[best], strict=True)]
            note = f"{median(rates[name]):,.0f} images/s, against {best}; {min(ratios):.2f}–{max(ratios):.2f}"
            yield Figure(f"{CASES[case]}, {name}", median(ratios), "×", note)


def _rates(loaders, rounds: int, seconds: float) -> Mapping[str, Sequence[float]]:
    """All loaders stay open, so that a round pays for no imports and no start."""
    with contextlib.ExitStack() as stack:
        batches = {name: iter(loader) for name, loader in loaders.peers().items()}
        ours = {name: stack.enter_context(contextlib.closing(loaders.ours(cache))) for name, cache in CACHES.items()}
        for _ in ours["cached"]:
            pass
        batches |= {name: endless(loader) for name, loader in ours.items()}
        kinds = {name: (images.shape, images.dtype) for name, each in batches.items() for images in [_images(each)]}
        if len(set(kinds.values())) > 1:
            raise click.ClickException(f"The loaders' batches differ: {kinds}.")
        runs = {name: functools.partial(_rate, each, seconds) for name, each in batches.items()}
        rates = alternate(runs, rounds)
        if (stats := ours["cached"].stats())["cache_bytes_needed"] > stats["cache_budget"]:
            raise click.ClickException("The photos do not fit in the cache. Give fewer --files.")
        return rates


def _rate(batches: Iterator, seconds: float) -> float:
    _wait_until_idle()
    _arrivals(batches, seconds / 5)  # This uses up what the loader made ahead while it was not timed.
    return slope(_arrivals(batches, seconds))


def _arrivals(batches: Iterator, seconds: float) -> list[tuple[float, int]]:
    """Takes batches for this long, and at least as many as a loader queues."""
    arrivals, total, end, fewest = [], 0, time.perf_counter() + seconds, 2 * usable_cores() + 2
    while len(arrivals) < fewest or arrivals[-1][0] < end:
        total += len(_images(batches))
        arrivals.append((time.perf_counter(), total))
    return arrivals


def _images(batches: Iterator):
    batch = next(batches)
    return batch["image"] if isinstance(batch, Mapping) else batch[0]


def _wait_until_idle() -> None:
    """The loader that was timed last goes on working until its queue is full."""
    workers: list[psutil.Process] = descendants()
    before = -1.0
    while (busy := sum(sum(each.cpu_times()[:2]) for each in workers)) > before + 0.025:
        before = busy
        time.sleep(0.1)
