"""A host that works for a remote daemon. It joins the daemon, and joins again after a restart or a lost link."""

import contextlib
import dataclasses
import logging
import os
import platform
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

import zmq

from feedline.core import time_limits
from feedline.core.errors import ServiceError, Unavailable, error_named, shown
from feedline.core.files import located
from feedline.protocol import handshake, sockets, wire
from feedline.protocol.keys import Key
from feedline.protocol.messages import Factory, Join, Joined, Leave, ProbeFiles, Pulse, Refused, Unknown
from feedline.storage.fingerprint import probes_of
from feedline.system import machine
from feedline.transforms import handover
from feedline.worker import versions
from feedline.worker.cache.keepers import Keepers
from feedline.worker.endpoints import Endpoints, HostConfig
from feedline.worker.sizing import PoolConfig
from feedline.worker.supervisor.supervisor import Supervisor

_log = logging.getLogger("feedline")
SECONDS_TO_FIND, SECONDS_TO_RETURN = 30.0, 3600.0
_REDIAL_SECONDS = 5


def work_for(
    address: str,
    key: Key | None,
    endpoints: Callable[[], Endpoints],
    pool_config: PoolConfig,
    on_joined: Callable[[], None],
    timeout: float | None = None,
) -> NoReturn:
    """`endpoints` is called only once the daemon has answered, since it may need the route to the daemon."""
    keepers, sources = Keepers(pool_config), versions.of_sources(pool_config.transforms)
    own = list(versions.with_libraries(sources).items())
    generation = 0
    with sockets.Context() as context:
        while True:
            with sockets.dial(context, address, key, immediate=True) as loader:
                join = Join(secrets.token_hex(8), platform.node(), machine.place(), machine.memory(), own)
                to_appear = timeout or (SECONDS_TO_RETURN if generation else SECONDS_TO_FIND)
                checked_at, factories = _join(loader, address, key, join, to_appear, timeout or SECONDS_TO_RETURN)
                try:
                    host_config = HostConfig(address, endpoints(), sources, key, join.host, generation, checked_at)
                    with _with_datasets(pool_config, factories) as completed:
                        on_joined()
                        Supervisor(host_config, completed, keepers, loader).run(_RemoteLink(loader, address))
                except BaseException as error:
                    loader.linger = 500
                    sockets.send(loader, Leave(" ".join(str(error).split()) or "it was stopped"))
                    raise
            _log.warning("The daemon at %s no longer knows this host, or does not answer. Joining again.", address)
            generation += 1


@contextlib.contextmanager
def _with_datasets(pool_config: PoolConfig, factories: list[Factory]) -> Iterator[PoolConfig]:
    """Adds the daemon's dataset objects to this host's code. Only their names arrive, and the code must be here."""
    own = handover.contents(pool_config.transforms)
    if all(each.name in own.datasets for each in factories):
        yield pool_config
        return
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    for each in factories:
        if (origin := handover.origin(each.path, sys.path)) != each.origin:
            raise ServiceError(
                f"The daemon serves {shown(each.name)} from {shown(each.origin)}, and this host has {shown(origin)}. "
                "Start the worker in a folder that has the same module, or install it."
            )
    fd = handover.written(own.transforms, {each.name: each.path for each in factories})
    assert fd is not None
    with open(fd, "rb"):  # This closes it afterwards.
        yield dataclasses.replace(pool_config, transforms=fd)


def _join(
    loader: sockets.Socket, address: str, key: Key | None, join: Join, to_appear: float, to_answer: float
) -> tuple[int, list[Factory]]:
    """Waits until the daemon accepts this host. Returns `HostConfig.checked_at`, and the datasets to make."""
    probed_at = 0
    started = dialled = time.monotonic()
    has_said_so = False
    while True:
        present = loader.poll(500, zmq.POLLOUT) and sockets.send(loader, join)
        if not present:
            handshake.check(address, key)
        elif loader.poll(1000):
            replies = [_decoded(address, data) for data in sockets.arrivals(loader)]
            if joined := [reply for reply in replies if isinstance(reply, Joined)]:
                return probed_at if joined[0].accepts_copies else 0, joined[0].factories
            for request in replies:
                if isinstance(request, ProbeFiles) and request.instance_id != join.instance_id:
                    join.instance_id, probed_at = request.instance_id, time.time_ns()
                    join.probes = _probes(request, to_appear)
            continue
        now, timeout = time.monotonic(), to_answer if present else to_appear
        if now - started > timeout:
            raise ServiceError(
                f"No Feedline daemon has answered at {address} in {timeout:g} s. Correct the address, start one "
                f'with "feedline serve SOURCE --bind {address}", or raise --timeout.'
            )
        if not has_said_so:
            has_said_so = True
            _log.info("Waiting up to %g s for the daemon at %s.", timeout, address)
        if not present and now - dialled > _REDIAL_SECONDS:
            sockets.dial_again(loader, address)
            dialled = now


def _probes(request: ProbeFiles, timeout: float) -> list[str]:
    """Probes the requested files, and retries for `timeout` seconds while a store is down. The daemon judges them."""
    files, deadline = [file for listed in request.files for file in located(listed)], time.monotonic() + timeout
    while True:
        errors: list[BaseException] = []
        probes = probes_of(files, errors)
        if errors:
            _log.warning("%s", errors[0])
        if time.monotonic() > deadline or not any(isinstance(each, Unavailable) for each in errors):
            return probes
        time.sleep(min(_REDIAL_SECONDS, timeout))


def _decoded(address: str, data: bytes) -> object:
    try:
        message = wire.decode(data)
    except wire.Malformed as error:
        raise ServiceError(f"What answers at {address} cannot be joined: {error}.") from None
    if isinstance(message, Refused):
        raise error_named(message.kind, message.text)
    return message


@dataclasses.dataclass
class _RemoteLink:
    loader: sockets.Socket
    address: str
    silent: int = 0

    def exchange(self, pulse: Pulse) -> list[object] | None:
        replies = [_decoded(self.address, data) for data in sockets.arrivals(self.loader)]
        self.silent = 0 if replies else self.silent + 1
        is_known = not any(isinstance(reply, Unknown) for reply in replies)
        return (
            replies
            if is_known and self.silent < time_limits.SILENT_LOADER and sockets.send(self.loader, pulse)
            else None
        )

    def cannot_start(self, reason: str) -> None:
        raise ServiceError(reason)
