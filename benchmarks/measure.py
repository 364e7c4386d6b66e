"""One measurement, as its own process: `python -m benchmarks.measure JOB_JSON RESULT_FILE`."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks import reference, timing, trainers
from benchmarks.cases import Timing
from benchmarks.job import Batch, Job
from benchmarks.loaders import LOADERS, Role


def measure(job: Job) -> dict[str, Any]:
    loader = LOADERS[job.loader]
    try:
        module = importlib.import_module(f"benchmarks.loaders.{loader.module}")
    except ModuleNotFoundError as error:
        return {"problem": f"not installed ({error})"}

    settings = module.settings(job) | loader.variant
    if job.case.timing is Timing.TRAINERS:
        return trainers.race(job, module, settings) | {"settings": settings}
    with module.batches(job, **settings) as batches:
        result = {"rate": timing.rate(batches, job), "settings": settings}
        if loader.role is Role.CEILING:
            return result
        # Taken at full speed, when a buffer that is reused too early would show.
        image, index = next(batches)
        sample = Batch(image.copy(), list(index))
    return result | reference.check(sample, job)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(measure(Job(**json.loads(sys.argv[1])))))
