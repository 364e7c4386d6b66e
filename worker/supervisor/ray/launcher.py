"""Starts Ray's driver for the daemon, in a process of its own since it brings threads, signal handlers and memory."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import re
import subprocess
import time
from typing import Self

from feedline.core import checks
from feedline.core.errors import OptionError, missing
from feedline.protocol.keys import Key
from feedline.system import children, shm
from feedline.worker.cache.budget import byte_count
from feedline.worker.sizing import pool_size

_SECONDS_TO_START, _SECONDS_BETWEEN_TRIES = 120, 5


@dataclasses.dataclass(frozen=True)
class Cluster:
    """A Ray cluster's address, and the sizes for each node. A node chooses for itself those that are None."""

    address: str
    workers: int | None
    threads: int | None
    cache: int | None
    cache_dir: str

    @classmethod
    def checked(cls, address: object, workers: int | None, threads: int | None, cache: object, cache_dir: str) -> Self:
        address = "auto" if address is True else address
        if not (isinstance(address, str) and re.fullmatch(r"auto|(ray://)?[\w.:\[\]-]+:[0-9]{1,5}", address, re.ASCII)):
            raise OptionError(
                f'ray must be "auto" or a running cluster\'s address, such as "head:6379"; got {address!r}.'
            )
        pool_size(workers, threads, fewest=1)
        budget = checks.checked("cache", cache, checks.optional(byte_count))
        if importlib.util.find_spec("ray") is None:
            raise missing("Placing workers on a cluster", "ray")
        return cls(address, workers and int(workers), threads and int(threads), budget, cache_dir)


@dataclasses.dataclass(frozen=True)
class DriverSettings:
    """What the driver's process is told as it starts. The numbers are descriptors of files that it inherits."""

    cluster: Cluster
    loader: str
    key_fd: int
    transforms_fd: int | None
    error_fd: int


class Launcher:
    def __init__(self, cluster: Cluster, loader: str, key: Key | None, transforms: int | None) -> None:
        """Nodes connect to `loader` with `key`."""
        self._cluster, self._loader, self._transforms = cluster, loader, transforms
        self._key = shm.file_of("key", json.dumps(key and key.as_list()).encode())
        self._process: subprocess.Popen[bytes] | None = None
        self._first_started = self._next_check = time.monotonic()
        self._has_worked = False
        self._start()

    def _start(self) -> None:
        self._error_file = shm.nameless_file("error_text")
        settings = DriverSettings(self._cluster, self._loader, self._key, self._transforms, self._error_file)
        fds = [fd for fd in (self._key, self._transforms, self._error_file) if fd is not None]
        self._process = children.spawn("feedline.worker.supervisor.ray.driver", settings, fds)

    def check(self, has_workers: bool) -> str:
        """Call often. Returns the reason if the cluster has failed before it provided any worker."""
        now, self._has_worked = time.monotonic(), self._has_worked or has_workers
        if now < self._next_check:
            return ""
        self._next_check, cluster = now + 0.5, f"The Ray cluster at {self._cluster.address}"
        if self._process is None:
            self._start()
        elif (status := self._process.poll()) is not None:
            error_text = os.pread(self._error_file, 4096, 0).decode(errors="replace")
            os.close(self._error_file)
            self._process, self._next_check = None, now + _SECONDS_BETWEEN_TRIES
            reason = f"{cluster} gives no workers. {error_text or f'Its driver {children.how_it_ended(status)}.'}"
            if not self._has_worked:
                return reason
            import logging  # Not at the top, since each trainer imports this module.

            logging.getLogger("feedline").warning("%s Trying again.", reason)
        elif not self._has_worked and now - self._first_started > _SECONDS_TO_START:
            return (
                f'{cluster} has given no workers in {_SECONDS_TO_START} s. Check it with "ray status", and that its '
                f"nodes can reach {self._loader}."
            )
        return ""

    def close(self) -> None:
        """Ray ends a driver's actors with it, and their workers end with them."""
        if self._process:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
