"""Where a stream's time goes, and which stage is its bottleneck."""

import operator
from collections.abc import Sequence

WORKER_STAGES = ("disk", "read", "decode", "resize", "cache", "augment", "transform")
"""Each is summed over all threads. "disk" is the part of reading during which a worker had nothing to compute. "resize"
includes colour, normalization and layout, since one kernel does them all.
"""
TRAINER_STAGES = ("trainer", "wait", "transport")
"""The trainer's time in its own code, waiting for a batch to be made, and receiving a finished batch."""
STAGES = WORKER_STAGES + TRAINER_STAGES
DISK, READ, DECODE, RESIZE, CACHE, AUGMENT, TRANSFORM = range(len(WORKER_STAGES))
_RECENT_SECONDS = 5.0
_HARDLY_WAITING = 0.1
_REMEDIES = {
    "decode": "Add CPUs, give the cache room, or pass max_side for large images or shuffle_window for robot data.",
    "resize": "Add CPUs, or make the output smaller.",
    "transform": "Add CPUs, or make the transform cheaper. It runs in one thread of each worker at a time.",
}


def accrue(totals: list[float], first: int, seconds: Sequence[float]) -> None:
    """Adds `seconds` to `totals`, starting at the stage `first`. Values beyond the last stage are ignored."""
    stages = slice(first, first + len(seconds))
    totals[stages] = map(operator.add, totals[stages], seconds)


class StageTimes:
    """The seconds spent in each stage: in total, and over the last five to ten seconds of activity."""

    def __init__(self) -> None:
        self._total = [0.0] * len(STAGES)
        self._marks = self._total.copy(), self._total.copy()
        self._marked = 0.0

    def add(self, first_stage: int, seconds: Sequence[float], now: float) -> None:
        if now - self._marked > _RECENT_SECONDS:
            self._marks, self._marked = (self._marks[1], self._total.copy()), now
        accrue(self._total, first_stage, seconds)

    def report(self, away: float = 0.0) -> dict[str, object]:
        """`away` is the number of seconds since the trainer last asked for a batch."""
        recent = {stage: now - then for stage, now, then in zip(STAGES, self._total, self._marks[0], strict=True)}
        if away > 1:
            recent["trainer"] += away
        limit, sentence = _verdict(recent)
        totals = {stage: round(seconds, 6) for stage, seconds in zip(STAGES, self._total, strict=True)}
        return {"stage_seconds": totals, "bottleneck": limit, "diagnosis": sentence}


def _verdict(seconds: dict[str, float]) -> tuple[str | None, str]:
    passed, working = (sum(seconds[stage] for stage in stages) for stages in (TRAINER_STAGES, WORKER_STAGES))
    if not passed or not working:
        return None, "Too few batches have been delivered to tell what the limit is."
    waiting = 1 - seconds["trainer"] / passed
    if waiting < _HARDLY_WAITING:
        return "trainer", f"The trainer is the limit: it waits for data {waiting:.0%} of the time."
    waits = f"the loop waits {waiting:.0%} of the time"
    if seconds["transport"] > seconds["wait"]:
        return "transport", (
            f"The transport is the limit: {waits}, mostly for batches that are already made. Use shared memory, "
            "hold fewer batches, or send fewer bytes."
        )
    if (share := seconds["disk"] / working) > 0.5:
        return "disk", (
            f"The disk is the limit: {waits}, and waiting for files is {share:.0%} of the work. Give the cache room, "
            "or raise threads; for object storage, raise workers or batch_size."
        )
    stage = max(WORKER_STAGES[READ:], key=seconds.__getitem__)
    share, remedy = seconds[stage] / working, _REMEDIES.get(stage, "Add CPUs.")
    return "workers", f"The workers are the limit: {waits}, and {share:.0%} of their work is to {stage}. {remedy}"
