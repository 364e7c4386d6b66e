"""Stacks of recorded Atari frames from the cache, against what a trainer can do in its own process with NumPy."""

import argparse
import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

import feedline
from benchmarks import machine
from benchmarks.service import command
from benchmarks.service.daemon import Daemon
from benchmarks.service.findings import Finding

BATCH, STACK, SIDE, ACTIONS, GAME_STEPS = 256, 4, 84, 6, 500
CORNERS = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * (SIDE - 1)


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    log = args.log or scratch / "pong"
    if not log.exists():
        games = [gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1)) for _ in range(4)]
        feedline.rl.collect(
            games, lambda _: [0] * 4, args.frames // GAME_STEPS, path=log, epsilon=1, max_steps=GAME_STEPS
        )
    table = feedline.index(log)
    print(f"{len(table):,} grey frames of {SIDE}×{SIDE}, stacks of {STACK}, batches of {BATCH}.", flush=True)
    grey = {"batch_size": BATCH, "color": "gray", "normalize": None}
    with Daemon(log, workers=machine.usable_cores(), cache=2 * len(table) * SIDE**2) as daemon:
        with feedline.connect(daemon.address, shuffle=False, **grey) as stream:
            frames = np.concatenate([batch["image"][..., 0].copy() for batch in stream])
        for layout in ("CHW", "HWC"):
            with feedline.connect(daemon.address, stack=STACK, transitions=True, layout=layout, **grey) as stream:
                ours = _warmed((batch for _ in itertools.count() for batch in stream), len(stream))
                yield _compared(
                    f"uint8 transitions, {layout}, against indexing", ours, _indexed(frames, table), 1, args
                )
        share = daemon.status()["cache"]["bytes"] / frames.size
        yield Finding.at_most("cache memory over frames × 84 × 84 bytes", share, 1.2, "×")
    with contextlib.closing(feedline.compat.batch_generator(log, ACTIONS, "cross_entropy", batch_size=BATCH)) as recipe:
        ours = _warmed(recipe, len(table) // BATCH + 50)
        yield _compared("the recipe, against a plain generator", ours, _plain_recipe(frames, table), 5, args)
        yield _compared("the recipe, against a tuned generator", ours, _tuned_recipe(frames, table), 5, args)


def _stacks(rows: Any, steps: Any) -> Any:
    return rows[:, None] - np.minimum(np.arange(STACK)[::-1], steps[rows, None])


def _indexed(frames: Any, table: feedline.Table) -> Iterator[Any]:
    """Channels first, which is the faster for it. It is spared the final states, and has no shuffle to keep."""
    rng, columns = np.random.default_rng(0), {name: table[name] for name in ("action", "reward", "terminated", "step")}
    while True:
        rows = rng.integers(0, len(frames) - 1, BATCH)
        stacks = _stacks(rows, columns["step"])
        yield frames[stacks], frames[np.c_[stacks[:, 1:], rows + 1]], [column[rows] for column in columns.values()]


def _warped(stack: Any, draw: Any) -> Any:
    """One call serves all the frames, which are its channels."""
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
    """At its best: it draws by the batch, warps bytes and so rounds, and converts straight into the batch."""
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
    _warmed(batches, 20)  # Past whatever was made ahead while the other side was timed.
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        next(batches)
        count += 1
    return count * BATCH / elapsed


def _compared(name: str, ours: Iterator[Any], theirs: Iterator[Any], goal: float, args: argparse.Namespace) -> Finding:
    rounds = [(_rate(ours, args.seconds), _rate(theirs, args.seconds)) for _ in range(args.rounds)]
    rates, ratios = list(map(median, zip(*rounds, strict=True))), [a / b for a, b in rounds]
    note = f"{rates[0]:,.0f} against {rates[1]:,.0f} samples/s; by round {min(ratios):.2f}–{max(ratios):.2f}×"
    return Finding.at_least(name, rates[0] / rates[1], goal, "×", note)


if __name__ == "__main__":
    parser = command.parser_for("episodes", __doc__)
    parser.add_argument("--frames", type=command.at_least(GAME_STEPS), default=100_000, help="(default: 100,000)")
    parser.add_argument("--log", type=Path, help="keep the recording here, or use the one that is")
    parser.add_argument("--rounds", type=command.at_least(1), default=5, help="of each side (default: 5)")
    parser.add_argument("--seconds", type=command.at_least(0.1), default=2.0, help="in each round (default: 2)")
    command.run(parser, measure)
