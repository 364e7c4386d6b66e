"""A trainer that checks every image and logs every epoch: `python -m benchmarks.service.auditor JOB_JSON`.

It answers after its first few batches. Told to stop, it ends its epoch and answers with the number of epochs done.
Told a number, it goes on to that many, so that all ranks of a world end level, and answers once more.
"""

import itertools
import json
import select
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import feedline
from benchmarks.service import digests

FIRST_BATCHES = 3


def audit(address: str, options: dict[str, Any], reference: str, log: str, pauses: bool) -> None:
    expected = json.loads(Path(reference).read_text())

    def told(within: float | None) -> bool:
        return bool(select.select([sys.stdin], [], [], within)[0])

    def announce() -> None:
        print(0, flush=True)
        if pauses:
            told(None)

    with feedline.connect(address, **options) as stream, open(log, "w") as file:

        def one_epoch(after_first_batches: Callable[[], None] = lambda: None) -> None:
            epoch, batches = stream.epoch, iter(stream)
            # Checked only afterwards, so that a batch that is overwritten while it is held shows.
            held = list(itertools.islice(batches, FIRST_BATCHES))
            after_first_batches()
            rows, wrong = [], 0
            for batch in itertools.chain(held, batches):
                for row, image in zip(batch["index"].tolist(), batch["image"], strict=True):
                    rows.append(row)
                    wrong += digests.of_array(image) != expected[row]
            print(json.dumps({"epoch": epoch, "rows": rows, "wrong": wrong}), file=file)

        one_epoch(announce)
        done = 1
        while not told(0):
            one_epoch()
            done += 1
        input()
        print(done, flush=True)
        for _ in range(done, int(input())):
            one_epoch()
        file.flush()
        print(json.dumps(stream.stats()), flush=True)


if __name__ == "__main__":
    audit(**json.loads(sys.argv[1]))
