"""Writes the files that test_released.py compares with. Run it only with a released Feedline, to add a case.

python -m tests.released.record
"""

import json
import pickle
import tempfile
import warnings
from pathlib import Path

import feedline
from tests.released import cases, data

STORED = Path(__file__).parents[1] / "stored"


def loading(sources, **settings):
    def opened(dataset, **options):
        transform = {"transform": data.noisy} if "transform" in options else {}
        return feedline.load(sources[dataset], **settings, **options | transform)

    return opened


if __name__ == "__main__":
    warnings.simplefilter("ignore", feedline.FeedlineWarning)
    with tempfile.TemporaryDirectory() as folder:
        sources = data.write_all(Path(folder))
        results = {name: cases.of_stream(name, loading(sources)) for name in cases.STREAMS | cases.THROUGH_OPENCV}
        results |= {name: cases.of_call(name, sources) for name in cases.CALLS}
    lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    (STORED / "batches-1.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (STORED / "objects-1.pickle").write_bytes(pickle.dumps(cases.picklable(), 2))
