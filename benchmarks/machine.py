"""The hardware and software that the figures belong to."""

import math
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any


def usable_cores() -> int:
    """The cores this process may run on, or its container's CPU quota where that is less."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # No such file, or a quota of "max".
        return cores


def keep_to_cores(count: int) -> None:
    """Confines this process, and so every process it starts, to its first `count` cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def describe() -> dict[str, Any]:
    return {
        "cpu": _cpu_model(),
        "cores": usable_cores(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "load_average": os.getloadavg()[0],
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": dict(sorted((each.name.lower(), each.version) for each in metadata.distributions())),
    }


def _cpu_model() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
