"""The ranks that share one seed's epochs in the soak, and the tally of what they were given."""

import contextlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.service.child import Child
from benchmarks.service.frames import OPTIONS


class World:
    """One rank for each of `transports`. A world of one is a trainer on its own."""

    def __init__(self, seed: int, transports: Sequence[str], pauses: bool = False) -> None:
        self._seed, self._transports, self._pauses = seed, transports, pauses
        self._logs: list[Path] = []
        self.ranks: list[Child] = []

    def start(self, address: str, reference: Path, cleanup: contextlib.ExitStack) -> None:
        for rank, transport in enumerate(self._transports):
            log = reference.with_name(f"seed-{self._seed}-rank-{rank}.log")
            options = {"seed": self._seed, "rank": rank, "world_size": len(self._transports), "transport": transport}
            job = {"address": address, "options": OPTIONS | options, "pauses": self._pauses}
            job |= {"reference": str(reference), "log": str(log)}
            self._logs.append(log)
            self.ranks.append(cleanup.enter_context(Child("benchmarks.service.auditor", json.dumps(job))))

    def stop(self) -> None:
        for rank in self.ranks:
            rank.tell("stop")

    def tally(self, samples: int) -> Counter[str]:
        """Call after `stop`. Waits until the ranks are level, and counts what went right and wrong."""
        epochs = max(rank.answer() for rank in self.ranks)
        for rank in self.ranks:
            rank.tell(epochs)
        tally = Counter(epochs=epochs)
        for rank, transport in zip(self.ranks, self._transports, strict=True):
            stats = rank.answer()
            tally["fallbacks"] += transport == "auto" and stats["transport"] == "frames"

        by_rank = [log.read_text().splitlines() for log in self._logs]
        for epoch, lines in enumerate(zip(*by_rank, strict=True)):
            entries = [json.loads(line) for line in lines]
            # An epoch under another number is not the one that was due, so all its rows count as lost.
            rows = [row for entry in entries if entry["epoch"] == epoch for row in entry["rows"]]
            tally["images"] += len(rows)
            tally["lost"] += len(set(range(samples)) - set(rows))
            tally["repeated"] += len(rows) - len(set(rows))
            tally["wrong"] += sum(entry["wrong"] for entry in entries)
        return tally
