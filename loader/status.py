"""What the loader tells of itself: the status report, and why a client is waiting."""

import os
from collections.abc import Mapping
from typing import Any

from feedline.loader.datasets import Dataset
from feedline.loader.roster import Roster
from feedline.loader.sessions import Session


def report(
    address: str,
    datasets: Mapping[str, Dataset],
    roster: Roster,
    sessions: Mapping[bytes, Session],
    now: float,
) -> dict[str, Any]:
    return {
        "address": address,
        "pid": os.getpid(),
        "datasets": [
            {"name": name, "samples": len(dataset.catalog), "classes": len(dataset.catalog.classes)}
            for name, dataset in datasets.items()
        ],
        "workers": [
            {
                "pid": worker.hello.pid,
                "threads": worker.hello.threads,
                "tasks": len(worker.tasks),
                "batches": worker.batches,
            }
            for worker in roster
        ],
        "workers_lost": roster.lost,
        "cache": {
            "bytes": roster.cache.used,
            "budget": roster.cache.budget,
            "hits": roster.hits,
            "misses": roster.samples - roster.hits,
            "hit_rate": round(roster.hits / max(1, roster.samples), 4),
        },
        "clients": [_client(session, now) for session in sessions.values()],
    }


def _client(session: Session, now: float) -> dict[str, Any]:
    then, samples_then = session.history[0]
    return {
        "dataset": session.dataset.name,
        "batch_size": session.spec.batch_size,
        "rank": session.spec.rank,
        "world_size": session.spec.world_size,
        "batches": session.batches,
        "samples": session.samples,
        "samples_per_second": round((session.samples - samples_then) / max(now - then, 1e-3), 1),
        "pending": sum(not task.settled for task in session.tasks.values()),
        "idle_seconds": round(now - session.heard, 1),
        "cache_hits": session.hits,
        **session.ledger.report(away=now - session.heard),
    }


def holdup(address: str, roster: Roster, session: Session) -> str:
    """The best explanation for a timeout, should the client come to one."""
    for task in session.tasks.values():
        if task.holdup and not task.settled:
            return task.holdup
    if not len(roster) and not roster.lost:
        return "It has no workers. Start it with --workers 1 or more."
    cause = roster.last_loss or "Its workers are busy or do not answer."
    return f'{cause} See "feedline status {address}", or raise timeout.'
