"""Everything that a supervisor keeps for its workers' caches, and the dispatch of their requests."""

import contextlib
import json
import socket

from feedline.worker.cache import ring_keeper
from feedline.worker.cache.allocator import Allocator
from feedline.worker.cache.disk.keeper import DiskKeeper
from feedline.worker.sizing import PoolConfig


class Keepers:
    def __init__(self, pool_config: PoolConfig) -> None:
        is_on_disk = pool_config.cache_dir and pool_config.workers
        self.cache = DiskKeeper(pool_config.cache) if is_on_disk else Allocator(pool_config)
        self._rings = ring_keeper.RingKeeper(pool_config.job)

    def answer(self, worker: socket.socket) -> None:
        """Handles one request from a worker's `Connection`."""
        with contextlib.suppress(OSError):  # The worker has died, and `forget` will be called.
            verb, key, *numbers = json.loads(worker.recv(4096))
            (self._rings if key.startswith(ring_keeper.PREFIX) else self.cache).answer(worker, verb, key, *numbers)

    def forget(self, worker: socket.socket) -> None:
        self.cache.forget(worker)
        self._rings.forget(worker)
