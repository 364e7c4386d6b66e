"""The loader's status report, and its explanation of why a client is waiting."""

import os
from collections.abc import Mapping
from typing import Any

from feedline.core.diagnosis import WORKER_STAGES
from feedline.loader.registry import Registry
from feedline.loader.sessions import Session
from feedline.pipeline.datasets import Dataset
from feedline.protocol.messages import ADDRESS, OWN_HOST


def report(
    address: str,
    datasets: Mapping[str, Dataset],
    registry: Registry,
    sessions: Mapping[bytes, Session],
    now: float,
) -> dict[str, Any]:
    hosts = [host for host in registry.hosts.values() if host.workers or host.id != OWN_HOST]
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
                "host": worker.host.name,
                "address": worker.hello.address,
                "threads": worker.hello.threads,
                "tasks": len(worker.tasks),
                "batches": worker.batches,
            }
            for worker in sorted(registry, key=lambda worker: (worker.host.name, worker.hello.pid))
        ],
        "workers_lost": registry.lost,
        "hosts": [
            {"name": host.name, "place": host.place, "workers": host.workers, "cache_bytes": host.cache.used}
            for host in hosts
        ],
        "turned_away": [{"host": name, "reason": reason} for name, reason in registry.rejected],
        "totals": {
            "batches": registry.batches,
            "samples": registry.samples,
            "batches_moved": registry.moved,
            "batches_failed": registry.failed,
            "stage_seconds": dict(zip(WORKER_STAGES, registry.seconds, strict=True)),
        },
        "cache": {
            "bytes": registry.cache.used,
            "budget": registry.cache.budget,
            "hits": registry.hits,
            "misses": registry.samples - registry.hits,
            "hit_rate": round(registry.hits / max(1, registry.samples), 4),
        },
        "clients": [_client(session, now) for session in sessions.values()],
    }


def _client(session: Session, now: float) -> dict[str, Any]:
    then, samples_then = session.history[0]
    return {
        "stream": session.number,
        "dataset": session.dataset.name,
        "batch_size": session.spec.batch_size,
        "rank": session.spec.rank,
        "world_size": session.spec.world_size,
        "batches": session.batches,
        "samples": session.samples,
        "samples_per_second": round((session.samples - samples_then) / max(now - then, 1e-3), 1),
        "pending": sum(not task.is_finished for task in session.tasks.values()),
        "idle_seconds": round(now - session.heard, 1),
        "cache_hits": session.hits,
        **session.stage_times.report(away=now - session.heard),
    }


def wait_reason(registry: Registry, session: Session, has_slow_calls: bool) -> str:
    """Returns the most likely cause of the wait, which the client shows if it times out."""
    stalled = [task for task in session.tasks.values() if task.stall_reason and not task.is_finished]
    if stalled:  # The longest stall is the likeliest cause. The others may only have been slow for a while.
        return max(stalled, key=lambda task: task.stall_seconds).stall_reason
    if has_slow_calls:
        return "Its workers are in long calls of another stream's transform. Add workers, or raise timeout."
    if not len(registry) and registry.rejected:
        return "It has no workers, and has turned the host {} away. {}".format(*registry.rejected[-1])
    if not len(registry) and not registry.last_loss:
        return f'It has no workers. Start it with --workers 1 or more, or run "feedline worker {ADDRESS}".'
    cause = registry.last_loss or "Its workers are busy or do not answer."
    return f'{cause} See "feedline status {ADDRESS}", or raise timeout.'
