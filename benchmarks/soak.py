"""Eight trainers and a paused ninth on one daemon, whose workers are killed every few seconds."""

import argparse
import contextlib
import json
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

import feedline
from benchmarks.service import command, digests, family, frames
from benchmarks.service.child import Child
from benchmarks.service.daemon import Daemon
from benchmarks.service.findings import Finding
from benchmarks.service.flatness import Levels
from benchmarks.service.world import World

# No multiple of the batch size or of a world's, so that every epoch has an uneven tail.
FILES = 2003
WORKERS = 3
SECONDS_BETWEEN_KILLS = (2.0, 4.0)
SECONDS_BETWEEN_READINGS = 0.5
# The transport of each rank, world by world.
WORLDS = (("auto", "auto", "frames"), ("auto", "frames"), ("auto",), ("auto",), ("frames",))


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    print(f"{frames.DESCRIPTION} {WORKERS} workers, {args.minutes:g} min.", flush=True)
    folder, reference = scratch / "frames", scratch / "reference.json"
    frames.make_frames(folder, FILES)
    reference.write_text(json.dumps(_undisturbed_images(folder)))
    busy = [World(seed, transports) for seed, transports in enumerate(WORLDS)]
    paused = World(len(busy), ["auto"], pauses=True)

    with Daemon(folder, workers=WORKERS) as daemon, contextlib.ExitStack() as cleanup:
        for world in (*busy, paused):
            world.start(daemon.address, reference, cleanup)
        trainers = [rank for world in busy for rank in world.ranks]
        for trainer in trainers + paused.ranks:
            trainer.answer()
        kills, levels = _harass(daemon, trainers, paused.ranks, args.minutes * 60)
        for world in (*busy, paused):
            world.stop()
        tally = sum((world.tally(FILES) for world in busy), Counter[str]())
        woken = paused.tally(FILES)
        lost = daemon.status()["workers_lost"]

    # At half the planned rate or less, workers were not being replaced, and the soak was no test.
    fewest = args.minutes * 60 // sum(SECONDS_BETWEEN_KILLS)
    yield Finding.at_least("workers killed at work", min(kills, lost), fewest, note=f"of {kills} killed")
    yield Finding.at_most("workers lost otherwise", max(0, lost - kills), 0)
    yield Finding("epochs checked", tally["epochs"], note=f"{tally['images']:,} images")
    yield Finding.at_most("samples lost", tally["lost"], 0)
    yield Finding.at_most("samples repeated", tally["repeated"], 0)
    yield Finding.at_most("images with wrong bytes", tally["wrong"], 0)
    yield Finding.at_most("trainers that gave up shared memory", tally["fallbacks"] + woken["fallbacks"], 0)
    mistakes = woken["lost"] + woken["repeated"] + woken["wrong"]
    yield Finding.at_most("paused trainer: lost, repeated or wrong", mistakes, 0, note=f"of {woken['images']:,}")
    yield from levels.findings()


def _undisturbed_images(folder: Path) -> list[str]:
    with feedline.load(folder, shuffle=False, workers=1, threads=1, cache=0, **frames.OPTIONS) as stream:
        images = [digests.of_array(image) for batch in stream for image in batch["image"]]
    if len(set(images)) != FILES:
        raise RuntimeError(f"The reference has {len(set(images)):,} different images, not {FILES:,}.")
    return images


def _harass(daemon: Daemon, trainers: Sequence[Child], paused: Sequence[Child], seconds: float) -> tuple[int, Levels]:
    """Kills workers for that long. Returns how many, and the levels read meanwhile."""
    # One is spared, as a leak would never show in workers that live for seconds.
    veteran = daemon.workers()[0]
    groups = {
        "daemon": [psutil.Process(daemon.process.pid)],
        "the worker never killed": [veteran],
        "busy trainers": [psutil.Process(trainer.process.pid) for trainer in trainers],
        "paused trainer": [psutil.Process(trainer.process.pid) for trainer in paused],
    }
    rng, levels, kills = random.Random(0), Levels(), 0
    next_kill = time.monotonic()
    end = next_kill + seconds
    while (now := time.monotonic()) < end:
        for child in (daemon, *trainers, *paused):
            if child.process.poll() is not None:
                raise child.failure("ended during the soak")
        # Not from "feedline status", which takes seconds to start on a machine this busy.
        workers = family.descendants(daemon.process.pid)
        levels.read(groups | {"all workers": workers})
        if now >= next_kill and (victims := [worker for worker in workers if worker != veteran]):
            min(victims, key=psutil.Process.create_time).kill()  # The oldest is at work, and not still starting.
            kills += 1
            next_kill = now + rng.uniform(*SECONDS_BETWEEN_KILLS)
        time.sleep(SECONDS_BETWEEN_READINGS)
    return kills, levels


if __name__ == "__main__":
    parser = command.parser_for("soak", __doc__)
    parser.add_argument("--minutes", type=command.at_least(0.25), default=10.0, help="of killing (default: 10)")
    command.run(parser, measure)
