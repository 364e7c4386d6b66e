"""What an actor does on its node."""

from feedline.core.errors import FeedlineError
from feedline.protocol.keys import Key
from feedline.system import children, machine, shm
from feedline.worker.endpoints import Endpoints
from feedline.worker.sizing import PoolConfig, pool_size
from feedline.worker.supervisor.membership import work_for


def work(
    loader: str,
    key: list[str] | None,
    transforms: bytes | None,
    workers: int | None,
    threads: int | None,
    cache: int | None,
    cache_dir: str,
    cpus: int,
) -> str:
    """Works for the daemon. It returns only on failure, with the reason."""
    children.prepare_for_workers()
    try:
        transforms_fd = None if transforms is None else shm.file_of("transforms", transforms)
        pool_config = PoolConfig.sized(
            pool_size(workers, threads, min(cpus, machine.usable_cpus())), cache, transforms_fd, cache_dir=cache_dir
        )
        own = None if key is None else Key.from_list(key)
        work_for(loader, own, lambda: Endpoints.towards(loader, encrypt=own is not None), pool_config, lambda: None)
    except FeedlineError as error:
        return str(error)
