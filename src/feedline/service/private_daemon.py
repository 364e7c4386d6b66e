"""The daemon that `load()` starts for itself, as the trainer's process sees it."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import threading
import time

from feedline.client.session import POLL_SECONDS
from feedline.core import time_limits
from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError, ServiceError, warn
from feedline.protocol import addresses, packing, sockets
from feedline.system import children, shm
from feedline.transforms import handover
from feedline.worker.sizing import PoolConfig
from feedline.worker.supervisor.ray.launcher import Cluster

_QUICK_DEATHS = 3
_QUICK_SECONDS = 2.0


@dataclasses.dataclass(frozen=True)
class DaemonSettings:
    """What the daemon's process is told as it starts."""

    address: str
    name: str
    pool_config: PoolConfig
    cluster: Cluster | None
    table_fd: int
    indexed_fd: int
    """A pipe that gets a byte once the table has been written."""
    from_main_thread: bool


class PrivateDaemon:
    """Starts at once, so that its workers warm up while the caller indexes, and serves after `hand_over`."""

    def __init__(
        self,
        name: str,
        pool_config: PoolConfig,
        transforms: handover.Code,
        datasets: handover.Code,
        cluster: Cluster | None,
    ) -> None:
        self.address = addresses.private_address()
        self._name, self._cluster = name, cluster
        self._files = contextlib.ExitStack()
        self._quick_deaths = 0
        try:
            children.fill_standard_descriptors()
            self._pool_config = dataclasses.replace(pool_config, transforms=handover.written(transforms, datasets))
            self._transform_fds = [] if self._pool_config.transforms is None else [self._pool_config.transforms]
            for fd in self._transform_fds:
                self._files.callback(os.close, fd)
            self._table = shm.nameless_file("table")
            self._files.callback(os.close, self._table)
            self._indexed, self._say_indexed = os.pipe()
            self._files.callback(os.close, self._indexed)
            self._files.callback(os.close, self._say_indexed)
            self._start()
        except OSError as error:
            self._files.close()
            raise _cannot_start(str(error)) from None

    def _start(self) -> None:
        settings = DaemonSettings(
            address=self.address,
            name=self._name,
            pool_config=self._pool_config,
            cluster=self._cluster,
            table_fd=self._table,
            indexed_fd=self._indexed,
            from_main_thread=threading.current_thread() is threading.main_thread(),
        )
        self._process = children.spawn("feedline._daemon", settings, [self._table, self._indexed, *self._transform_fds])
        self._started, self._seen_stopped = time.monotonic(), 0

    @property
    def code_fd(self) -> int:
        """The file that its workers get the user's code from."""
        [fd] = self._transform_fds
        return fd

    def hand_over(self, catalog: Catalog) -> None:
        held = [each for files in catalog.images.values() for each in files.held]
        self._files.callback(held.clear)  # The workers read images in memory through this process's descriptors.
        if held and self._cluster:
            raise OptionError(
                "Ray's nodes cannot read images that are in this process's memory. Save them to shared storage with "
                "numpy.save or save_to_disk and load that, or leave ray out."
            )
        try:
            with open(self._table, "wb", closefd=False) as file:
                file.writelines(piece.data for piece in packing.packed(catalog))
        except OSError as error:
            raise _cannot_start(f"its index could not be written: {error}") from None
        os.write(self._say_indexed, b"!")

    def revive(self, unanswered: int) -> bool:
        """Restarts the daemon if it has died or hung, since nobody else would. Returns whether it did."""
        if (status := self._process.poll()) is not None:
            how = children.how_it_ended(status)
        else:
            self._seen_stopped = self._seen_stopped + 1 if children.is_stopped(self._process) else 0
            # Time is counted in the stream's polls, so that suspending the whole job causes no timeout.
            stopped, silent = self._seen_stopped * POLL_SECONDS, unanswered * POLL_SECONDS
            if stopped < time_limits.STOPPED_PROCESS and silent < time_limits.SILENT_DAEMON:
                return False
            how, status = "was stopped by a signal" if self._seen_stopped else "no longer answered", -signal.SIGKILL
            self._kill()
        quick = status >= 0 or time.monotonic() - self._started < _QUICK_SECONDS
        self._quick_deaths = self._quick_deaths + 1 if quick and status != 0 else 0
        if self._quick_deaths >= _QUICK_DEATHS:
            raise _cannot_start(f"it {how}, {_QUICK_DEATHS} times in a row; its own message is on standard error")
        self._start_again()
        warn(f"Feedline's daemon {how}, and was started again.")
        return True

    def resize(self, pool_config: PoolConfig) -> None:
        """Restarts the daemon with other sizes. The stream handles that like any other restart."""
        pool_config = dataclasses.replace(pool_config, transforms=self._pool_config.transforms)
        if pool_config != self._pool_config:
            self._pool_config = pool_config
            self._kill()
            self._start_again()

    def _start_again(self) -> None:
        try:
            self._start()
        except OSError as error:
            raise _cannot_start(str(error)) from None
        os.write(self._say_indexed, b"!")

    def _kill(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)

    def close(self) -> None:
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)
        try:
            self._process.wait(3)
        except subprocess.TimeoutExpired:
            self._kill()
        self._files.close()
        if path := addresses.socket_file(self.address):
            sockets.remove_if_stale(path)


def _cannot_start(cause: str) -> ServiceError:
    return ServiceError(
        f'Feedline\'s daemon cannot start ({cause}). Check the installation with "pip check", and the limits on '
        "memory, processes and open files."
    )
