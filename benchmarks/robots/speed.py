"""Shuffled frames and action chunks from a LeRobot set, against LeRobot with torchcodec in torch's DataLoader."""

import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import click
import cv2
import numpy as np

from benchmarks.harness import COUNT, SECONDS, Figure, alternate, benchmark, usable_cores
from benchmarks.robots import episodes, sets
from benchmarks.robots.environment import InLeRobot, environment_folder
from benchmarks.robots.runs import Runs, Work
from benchmarks.robots.sets import CAMERA
from benchmarks.robots.timing import SIDE, Batch, Speed

SAMPLES = {
    "frame": ("one frame", {}),
    "chunk": ("two frames and 50 actions", {CAMERA: [-1, 0], "observation.state": [-1, 0], "action": list(range(50))}),
}
"""Each kind of sample's name and windows."""
CODECS = {"av1": ("AV1", episodes.AV1, 1), "h264": ("H.264", episodes.H264, 2)}
"""Each set's name, how it is encoded if it is made up, and its size as a multiple of `--frames`."""
PEER, MADE_UP_FRAMES = "LeRobot", 375
LEVELS_ALLOWED = 2
"""One for the conversion to RGB, and one for the resize."""


@benchmark
@click.option("--av1", type=episodes.lerobot_folder, metavar="FOLDER", help="A LeRobot set with short groups of AV1.")
@click.option("--h264", type=episodes.lerobot_folder, metavar="FOLDER", help="A LeRobot set with long groups of H.264.")
@click.option("--lerobot", type=environment_folder, metavar="FOLDER", help="LeRobot's environment, for the peer.")
@click.option("--frames", type=COUNT, default=8192, help="Frames in the set of AV1. That of H.264 has twice as many.")
@click.option("--rounds", type=COUNT, default=3, help="Alternating rounds.")
@click.option("--seconds", type=SECONDS, default=3.0, help="The length of a measurement that is not a whole epoch.")
@click.option("--only", type=click.Choice(list(CODECS)), help="Measure one of the two sets.")
@click.option("--sample", type=click.Choice(list(SAMPLES)), help="Measure one kind of sample.")
def robots(
    scratch: Path,
    lerobot: Path | None,
    frames: int,
    rounds: int,
    seconds: float,
    only: str | None,
    sample: str | None,
    **sources: Path | None,
) -> Iterator[Figure]:
    """Repeats the episodes of the named sets, or made-up ones, as separate files, and times shuffled batches."""
    os.environ |= {"XDG_CACHE_HOME": str(scratch / "cache"), "SVT_LOG": "1"}
    with InLeRobot(lerobot, scratch, "benchmarks.robots.peer") if lerobot else contextlib.nullcontext() as peer:
        if peer:
            print(", ".join(f"{name} {version}" for name, version in peer.ask("versions").items()) + ".", flush=True)
        for codec in [only] if only else CODECS:
            (name, encoding, multiple), folder = CODECS[codec], scratch / codec
            if source := sources[codec]:
                originals = episodes.recorded(folder / "originals", source)
            else:
                originals = episodes.made_up(folder / "originals", encoding, min(frames, MADE_UP_FRAMES))
            chosen = sets.repeated(originals, frames=multiple * frames)
            root, warm_up = sets.write(folder / "set", chosen), sets.write(folder / "warm-up", originals[:1])
            rows = sum(episode.length for episode in chosen)
            print(f"{name}: {rows:,} frames in {len(chosen):,} videos.", flush=True)
            for kind, windows in [SAMPLES[sample]] if sample else SAMPLES.values():
                work = Work(root, warm_up, rows, windows, usable_cores(), seconds)
                yield from _figures(f"{name}, {kind}", work, peer, rounds)
            shutil.rmtree(folder)


def _figures(title: str, work: Work, peer: InLeRobot | None, rounds: int) -> Iterator[Figure]:
    runs = Runs(work)
    runs.fill_cache_dir()
    cases = {"none": runs.no_cache, "memory": runs.in_memory, "disk": runs.from_cache_dir, "window": runs.in_windows}
    if peer:
        cases[PEER] = functools.partial(_peers_speed, peer, work)
    speeds: dict[str, list[Speed]] = {}
    for results in alternate(cases, rounds).values():
        speeds |= {case: [result[case] for result in results] for case in results[0]}
    for case, own in speeds.items():
        rates = [each.rate for each in own]
        note = f"{min(rates):,.0f}–{max(rates):,.0f}; {1e3 * median(each.cpu for each in own):.3f} ms of CPU a sample"
        yield Figure(f"{title}, {case}", median(rates), "samples/s", note)
        if peer and case != PEER:
            ratios = [rate / other.rate for rate, other in zip(rates, speeds[PEER], strict=True)]
            yield Figure(
                f"{title}, {case}, against {PEER}", median(ratios), "×", f"{min(ratios):.2f}–{max(ratios):.2f}"
            )
    if peer:
        ours = {key: np.concatenate([each[key] for each in runs.kept]) for key in runs.kept[0]}
        file = work.root.with_name("items.npz")
        peer.ask("items", root=work.root, windows=work.windows, rows=ours["index"].tolist(), file=file)
        with np.load(file) as theirs:
            note = f"the most in {len(ours['index'])} samples from all runs; everything else is equal"
            yield Figure(f"{title}, distance from {PEER}'s frames", _checked(ours, theirs), "levels", note)


def _peers_speed(peer: InLeRobot, work: Work) -> dict[str, Speed]:
    options = {key: getattr(work, key) for key in ("root", "windows", "workers", "seconds")}
    return {PEER: Speed(*peer.ask("speed", **options))}


def _checked(ours: Batch, theirs: Any) -> int:
    """Returns the largest distance from LeRobot's frames, which are resized by area here, as Feedline's are."""
    for key in theirs:
        if key != CAMERA and not np.array_equal(ours[key], theirs[key]):
            raise RuntimeError(f"{key} differs from LeRobot's.")
    own, full = (
        frames.reshape(-1, *frames.shape[-3:]).transpose(0, 2, 3, 1) for frames in (ours[CAMERA], theirs[CAMERA])
    )
    expected = np.stack([cv2.resize(frame, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for frame in full])
    if (distance := int(np.abs(own.astype(np.int16) - expected).max())) > LEVELS_ALLOWED:
        raise RuntimeError(f"Frames are up to {distance} levels from LeRobot's, and {LEVELS_ALLOWED} are allowed.")
    return distance
