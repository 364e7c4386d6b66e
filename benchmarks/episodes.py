"""Stacks of recorded Atari frames from the cache, against what a trainer can do in its own process with NumPy."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import click
import cv2
import gymnasium as gym
import numpy as np

import feedline
from benchmarks.harness import COUNT, SECONDS, Figure, benchmark, endless, usable_cores
from benchmarks.processes import Daemon

BATCH, STACK, SIDE, ACTIONS, GAME_STEPS = 256, 4, 84, 6, 500
CORNERS = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * (SIDE - 1)


@benchmark
@click.option("--frames", "length", type=click.IntRange(min=GAME_STEPS), default=100_000, help="Frames to record.")
@click.option("--log", type=click.Path(path_type=Path), help="Keep the recording here, or use the one that is here.")
@click.option("--rounds", type=COUNT, default=5, help="Measurements of each side.")
@click.option("--seconds", type=SECONDS, default=2.0, help="The length of each measurement.")
def episodes(scratch: Path, length: int, log: Path | None, rounds: int, seconds: float) -> Iterator[Figure]:
    """Records games of Pong, and times cached stacks of their frames against NumPy and OpenCV in this process."""
    log = log or scratch / "pong"
    if not log.exists():
        games = [gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1)) for _ in range(4)]
        feedline.rl.collect(games, lambda _: [0] * 4, length // GAME_STEPS, path=log, epsilon=1, max_steps=GAME_STEPS)
    table = feedline.index(log)
    print(f"{len(table):,} grey frames of {SIDE}×{SIDE}, stacks of {STACK}, batches of {BATCH}.", flush=True)
    grey = {"batch_size": BATCH, "color": "gray", "normalize": None}
    with Daemon(log, workers=usable_cores(), cache=2 * len(table) * SIDE**2) as daemon:
        with feedline.connect(daemon.address, shuffle=False, **grey) as stream:
            frames = np.concatenate([batch["image"][..., 0].copy() for batch in stream])
        for layout in ("CHW", "HWC"):
            with feedline.connect(daemon.address, stack=STACK, transitions=True, layout=layout, **grey) as stream:
                ours = _warmed(endless(stream), len(stream))
                yield _compared(
                    f"uint8 transitions, {layout}, against indexing", ours, _indexed(frames, table), rounds, seconds
                )
        share = daemon.status()["cache"]["bytes"] / frames.size
        yield Figure("cache memory, against the frames' own bytes", share, "×")
    with contextlib.closing(feedline.compat.batch_generator(log, ACTIONS, "cross_entropy", batch_size=BATCH)) as recipe:
        ours = _warmed(recipe, len(table) // BATCH + 50)
        yield _compared("the recipe, against a plain generator", ours, _plain_recipe(frames, table), rounds, seconds)
        yield _compared("the recipe, against a tuned generator", ours, _tuned_recipe(frames, table), rounds, seconds)


def _stacks(rows: Any, steps: Any) -> Any:
    return rows[:, None] - np.minimum(np.arange(STACK)[::-1], steps[rows, None])


def _indexed(frames: Any, table: feedline.Table) -> Iterator[Any]:
    """NumPy indexing in CHW, its faster layout. It leaves out final states, and samples rows without a shuffle."""
    rng, columns = np.random.default_rng(0), {name: table[name] for name in ("action", "reward", "terminated", "step")}
    while True:
        rows = rng.integers(0, len(frames) - 1, BATCH)
        stacks = _stacks(rows, columns["step"])
        yield frames[stacks], frames[np.c_[stacks[:, 1:], rows + 1]], [column[rows] for column in columns.values()]


def _warped(stack: Any, draw: Any) -> Any:
    """Warps all the frames of a stack in one call, as the channels of one image."""
    turn = cv2.getRotationMatrix2D(((SIDE - 1) / 2,) * 2, draw[0], 1 + draw[1] / 100)
    moved = CORNERS @ turn[:, :2].T + turn[:, 2] + draw[2:4] + draw[4:12].reshape(4, 2)
    matrix = cv2.getPerspectiveTransform(CORNERS, np.float32(moved))
    return cv2.warpPerspective(stack, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE).transpose(2, 0, 1)


def _plain_recipe(frames: Any, table: feedline.Table) -> Iterator[Any]:
    """The recipe's steps in their order, sample by sample, though on frames that are shrunk and grey already."""
    rng, steps, one_hot = np.random.default_rng(0), table["step"], np.eye(ACTIONS, dtype=np.float32)[table["action"]]
    while True:
        rows, samples = rng.integers(0, len(frames), BATCH), []
        for stack in _stacks(rows, steps):
            draw, state = rng.uniform(-1, 1, 13), np.dstack(frames[stack]).astype(np.float32) / 255 - 0.5
            samples.append(_warped(state, draw) + np.float32(draw[12] / 10))
        yield np.array(samples), one_hot[rows]


def _tuned_recipe(frames: Any, table: feedline.Table) -> Iterator[Any]:
    """The recipe at its fastest: it draws by the batch, warps bytes (which rounds), and converts into the batch."""
    rng, steps, one_hot = np.random.default_rng(0), table["step"], np.eye(ACTIONS, dtype=np.float32)[table["action"]]
    while True:
        rows, draws = rng.integers(0, len(frames), BATCH), rng.uniform(-1, 1, (BATCH, 13))
        out = np.empty((BATCH, STACK, SIDE, SIDE), np.float32)
        for sample, stack, draw in zip(out, _stacks(rows, steps), draws, strict=True):
            np.multiply(_warped(cv2.merge([frames[at] for at in stack]), draw), np.float32(1 / 255), out=sample)
            sample += np.float32(draw[12] / 10 - 0.5)
        yield out, one_hot[rows]


def _warmed(batches: Iterator[Any], count: int) -> Iterator[Any]:
    for _ in range(count):
        next(batches)
    return batches


def _rate(batches: Iterator[Any], seconds: float) -> float:
    _warmed(batches, 20)  # This uses up what was prefetched while the other side was timed.
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        next(batches)
        count += 1
    return count * BATCH / elapsed


def _compared(name: str, ours: Iterator[Any], theirs: Iterator[Any], rounds: int, seconds: float) -> Figure:
    pairs = [(_rate(ours, seconds), _rate(theirs, seconds)) for _ in range(rounds)]
    rates, ratios = list(map(median, zip(*pairs, strict=True))), [a / b for a, b in pairs]
    note = f"{rates[0]:,.0f} against {rates[1]:,.0f} samples/s; by round {min(ratios):.2f}–{max(ratios):.2f}×"
    return Figure(name, rates[0] / rates[1], "×", note)
