"""One measurement, as its own process: `python -m benchmarks.measure JOB_JSON RESULT_FILE`."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks import reference
from benchmarks.job import Batch, Job
from benchmarks.loaders import LOADERS, Role
from benchmarks.timing import steady_rate


def measure(job: Job) -> dict[str, Any]:
    loader = LOADERS[job.loader]
    try:
        module = importlib.import_module(f"benchmarks.loaders.{loader.module}")
    except ModuleNotFoundError as error:
        return {"problem": f"not installed ({error})"}

    settings = module.settings(job)
    with module.batches(job, **settings) as batches:
        result = {"rate": steady_rate(batches, job.warmup, job.seconds), "settings": settings}
        if loader.role is Role.CEILING:
            return result
        # Taken at full speed, when a buffer that is reused too early would show.
        image, index = next(batches)
        sample = Batch(image.copy(), list(index))
    layouts = (job.workload.layout,) if loader.role is Role.SUBJECT else ("HWC", "CHW")
    layout, error_levels = reference.check(sample, job, layouts, loader.tolerance)
    return result | {"layout": layout, "error_levels": error_levels}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(measure(Job(**json.loads(sys.argv[1])))))
