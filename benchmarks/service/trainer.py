"""A trainer that times its first batch, takes some more, and waits: `python -m benchmarks.service.trainer JOB_JSON`.

It imports nothing heavy before its clock starts.
"""

import itertools
import json
import sys
import time
from typing import Any

from benchmarks.service import tree


def train(source: str, options: dict[str, Any], batches: int | None, listed: list[int] | None = None) -> None:
    """`source` is a folder or an address. `listed` is (parts, samples), for a list of the paths in a tree."""
    paths = tree.paths(source, *listed) if listed else None
    started = time.perf_counter()
    import feedline

    open_stream = feedline.connect if "://" in source else feedline.load
    called = time.perf_counter()
    with open_stream(paths or source, **options) as stream:
        endless = itertools.chain.from_iterable(itertools.repeat(stream))
        next(endless)
        first = time.perf_counter()
        report = {"since_import": first - started, "since_call": first - called, "batches": len(stream)}
        if batches is None:
            print(json.dumps(report), flush=True)
        # No name is bound to a batch, so any shared memory that stays mapped here is kept by Feedline.
        for _ in itertools.count() if batches is None else range(batches):
            next(endless)
        print(json.dumps(report), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    train(**json.loads(sys.argv[1]))
