"""How many workers and threads to run."""

from feedline.core import checks, machine
from feedline.core.errors import OptionError

# Processes are faster than threads, which meet at the GIL several times a sample, but each takes its own memory.
_PROCESSES_BEFORE_THREADS = 16


def pool_size(workers: object, threads: object, cpus: int | None = None, fewest: int = 0) -> tuple[int, int]:
    """Checks what the user chose, and picks the rest so that there is a thread for each CPU."""
    cpus = cpus or machine.usable_cpus()
    processes = checks.checked("workers", workers, checks.optional(checks.whole(fewest, 1024)))
    each = checks.checked("threads", threads, checks.optional(checks.whole(1, 1024)))
    if each is None:
        each = -(-cpus // _PROCESSES_BEFORE_THREADS) if processes is None else max(1, cpus // max(1, processes))
    return -(-cpus // each) if processes is None else processes, each


def check_cache(cache: object) -> None:
    if cache not in (None, 0, "0"):
        raise OptionError(f"cache must be 0: this release decodes every sample each time; got {cache!r}.")
