"""A trainer process that times its first batch, takes some more, and then waits until its input is closed.

`processes.start_trainer` runs it. It imports nothing heavy before its clock starts.
"""

import itertools
import json
import sys
import time
from typing import Any

FILES_A_CLASS = 1000


def imagenet_path(row: int) -> str:
    synset = f"n{1440764 + row // FILES_A_CLASS:08}"
    return f"{synset}/{synset}_{row}.JPEG"


def train(source: str, options: dict[str, Any], batches: int | None, parts: int = 0, files: int = 0) -> None:
    """Prints its timings as JSON after `batches` more batches. With None, it prints them at once and never stops.

    `source` is a folder or an address. With `parts`, Feedline is given a list of paths instead: `files` of them in
    each of that many subfolders.
    """
    paths = [f"{source}/part-{part}/{imagenet_path(row)}" for part in range(parts) for row in range(files)]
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
