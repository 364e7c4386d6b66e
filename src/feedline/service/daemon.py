"""The daemon process: a loader and this host's supervisor."""

import contextlib
import dataclasses
import logging
import os
import select
from collections.abc import Callable, Mapping

from feedline.core.catalog import Catalog
from feedline.core.errors import ServiceError
from feedline.loader.access import Access
from feedline.loader.budget import Budget
from feedline.loader.scheduler import Scheduler
from feedline.loader.server import Server
from feedline.protocol import addresses, handshake, keys, packing, sockets, wire
from feedline.protocol.keys import Key, Pair
from feedline.service.private_daemon import DaemonSettings
from feedline.service.steering import check_flips
from feedline.system import children, machine, shm
from feedline.transforms import handover
from feedline.worker import versions
from feedline.worker.endpoints import Endpoints, HostConfig
from feedline.worker.sizing import PoolConfig
from feedline.worker.supervisor.ray.launcher import Cluster, Launcher
from feedline.worker.supervisor.supervisor import supervising
from feedline.worker.supervisor.template import Template


@dataclasses.dataclass(frozen=True)
class Network:
    address: str
    endpoints: Endpoints
    key: Key | None = None
    cluster: Cluster | None = None
    metrics: str | None = None
    is_private: bool = False


def run(
    network: Network,
    index: Callable[[], Mapping[str, Catalog]],
    pool_config: PoolConfig,
    on_ready: Callable[[str], None] | None = None,
    until: Callable[[], bool] = lambda: False,
    template: Template | None = None,
) -> None:
    """Serves until a signal or `until()`. It listens and starts its workers first, and indexes while they start.

    Passing `on_ready` makes it a shared daemon, as for `feedline serve`.
    """
    children.prepare_for_workers()
    with children.until_signalled(), sockets.Context() as context, contextlib.ExitStack() as stack:
        listeners = _Listeners(context, stack, network)
        if network.metrics:
            from feedline.client.status import fetch_status
            from feedline.service.metrics import exporting

            url = stack.enter_context(exporting(network.metrics, lambda: fetch_status(listeners.own)))
            logging.getLogger("feedline").info("Metrics are at %s", url)
        sources = versions.of_sources(pool_config.transforms)
        stack.enter_context(supervising(HostConfig(listeners.own, network.endpoints, sources), pool_config, template))
        launcher = network.cluster and Launcher(network.cluster, *listeners.for_ray(), pool_config.transforms)
        if launcher:
            stack.callback(launcher.close)
        expected, budget = 1 if launcher else pool_config.workers, Budget(machine.usable_memory(), on_ready is not None)
        names = list(handover.contents(pool_config.transforms).transforms)
        datasets = index()
        scheduler = Scheduler(
            datasets,
            listeners.main,
            expected,
            budget,
            names,
            lambda: versions.needed_for(datasets.values(), versions.with_libraries(sources)),
            check_flips,
            handover.factories(pool_config.transforms),
        )
        server, registry = Server(listeners.router, scheduler, listeners.access), scheduler.registry
        # A stream may open before the supervisor reports.
        registry.take_cache_size(pool_config.cache_size(0, pool_config.cache))

        def watching(is_over: Callable[[], bool]) -> Callable[[], bool]:
            def check() -> bool:
                if launcher and (reason := launcher.check(has_workers=bool(len(registry)))):
                    registry.cannot_start = reason
                return is_over()

            return check

        if on_ready is not None:
            server.run(watching(lambda: len(registry) >= expected or bool(registry.cannot_start)))
            if registry.cannot_start:
                raise ServiceError(registry.cannot_start)
            on_ready(listeners.main)
        server.run(watching(until))


class _Listeners:
    """The addresses of the loader's one socket, and the keys that each takes."""

    def __init__(self, context: sockets.Context, stack: contextlib.ExitStack, network: Network) -> None:
        self._stack, self._key = stack, network.key
        if network.cluster and addresses.is_local(network.address) and not self._key:
            pair = Pair.new()
            self._key = Key(pair, pair.public)
        self.access = Access(self._key) if self._key else None
        if self.access:
            stack.enter_context(handshake.admitting(context, self.access.is_listed))
        self.router = stack.enter_context(sockets.router(context))
        if network.is_private:  # A trainer's own sampler sends its indices, and a batch may hold a whole dataset.
            self.router.maxmsgsize = -1
        self.main = self._listen(network.address, network.key)
        self.router.maxmsgsize = wire.MAX_REQUEST_BYTES
        self.own = self._listen(addresses.private_address(), None) if network.key else addresses.reachable(self.main)
        """The address for this user's own processes, which need no key there."""

    def _listen(self, address: str, key: Key | None) -> str:
        return self._stack.enter_context(sockets.listening(self.router, address, key.pair if key else None))

    def for_ray(self) -> tuple[str, Key | None]:
        """Returns the address that Ray's nodes connect to, and a new key for them."""
        address = self._listen("tcp://0.0.0.0:0", self._key) if addresses.is_local(self.main) else self.main
        if not (self._key and self.access):
            return address, None
        pair = Pair.new()
        self.access.grant(pair.public, keys.Holder("Ray", keys.WORKER))
        return address, Key(pair, self._key.pair.public)


def serve_parent() -> None:
    """Runs the daemon behind `load()`."""
    settings = children.settings_from_parent(DaemonSettings)
    if settings.from_main_thread:  # Any other thread may end long before its process does.
        children.die_with_parent_thread()

    def table_from_parent() -> dict[str, Catalog]:
        indexed = select.poll()
        indexed.register(settings.indexed_fd, select.POLLIN)
        while not indexed.poll(1000) and not children.is_orphaned():
            pass
        if children.is_orphaned() or not os.read(settings.indexed_fd, 1):
            raise children.Stop
        return {settings.name: packing.unpacked(shm.Mapping([settings.table_fd], populate=False).array())}

    children.prepare_for_workers()
    template = Template.forked(settings.pool_config, [settings.table_fd, settings.indexed_fd])
    logging.basicConfig(format="feedline: %(message)s")
    network = Network(settings.address, Endpoints.beside(settings.address), cluster=settings.cluster, is_private=True)
    run(network, table_from_parent, settings.pool_config, until=children.is_orphaned, template=template)
