"""Getting an announced batch's pixels from its worker: by mapping its slot, or else as frames."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

import zmq

from feedline.client.pieces import Pieces
from feedline.protocol import addresses, batch_layout, sockets, wire
from feedline.protocol.keys import Key, Pair
from feedline.protocol.messages import Fetch, LateFetch, Pixels, Ready
from feedline.system import machine, shm

_LATE_SECONDS = 0.1
_FIRST_RETRY_SECONDS = 3.0


@dataclasses.dataclass
class _Awaited:
    ready: Ready
    asked: float
    pixels: Pieces = dataclasses.field(default_factory=Pieces)


@dataclasses.dataclass
class _Connection:
    """The connection to one worker."""

    socket: sockets.Socket
    awaited: dict[int, _Awaited] = dataclasses.field(default_factory=dict)
    """The fetches in progress, by request number, with the oldest first."""
    heard: float = 0.0
    """When the worker last answered, or else when the wait began."""
    last_pixels: float = 0.0
    dialled: float = 0.0
    retry_after: float = _FIRST_RETRY_SECONDS


class Transport:
    def __init__(self, context: sockets.Context, poller: zmq.Poller, loader_address: str, pair: Pair) -> None:
        self._context, self._poller, self._loader_address, self._pair = context, poller, loader_address, pair
        self._mappings: dict[str, dict[str, shm.Mapping]] = {}
        """The mapped slots, by worker and slot name. They are kept, since mapping a slot costs more than filling it."""
        self._connections: dict[str, _Connection] = {}
        self._busy: dict[str, _Connection] = {}
        self._dialled: set[sockets.Socket] = set()
        self.obstacle = ""
        """Why the last attempt to map a worker's shared memory failed, and the remedy."""

    def mapping(self, ready: Ready) -> shm.Mapping | None:
        kept = self._mappings.setdefault(ready.worker, {})
        for closed in kept.keys() - ready.slots:
            del kept[closed]
        if ready.slot not in kept:
            if ready.fd is None:
                self.obstacle = "the worker is in another container; run both in one"
                return None
            try:
                kept[ready.slot] = shm.attach(ready.pid, ready.fd, ready.slot)
            except OSError as error:
                is_hidden = isinstance(error, PermissionError | FileNotFoundError)
                cause = f"{error.strerror}; run both as one user, with /proc mounted" if is_hidden else None
                self.obstacle = f"the worker's memory cannot be opened: {cause or shm.explained(error)}"
                return None
        return kept[ready.slot]

    @property
    def is_fetching(self) -> bool:
        """Whether any worker's pixels come as frames."""
        return bool(self._connections)

    def address_of(self, ready: Ready) -> str:
        return addresses.reachable(ready.address, self._loader_address)

    def is_local(self, ready: Ready) -> bool:
        return addresses.is_local(self.address_of(ready))

    def fetch(self, ready: Ready) -> None:
        if ready.worker not in self._connections:
            self._connections[ready.worker] = _Connection(self._dial(ready))
        connection = self._busy[ready.worker] = self._connections[ready.worker]
        if not connection.awaited:
            connection.heard = time.monotonic()
        connection.awaited[ready.request] = _Awaited(ready, time.monotonic())
        sockets.send(connection.socket, Fetch(ready.request, ready.slot))

    def heard_from(self, ready: Ready) -> float:
        """Returns the time at which pixels last came from this batch's worker."""
        return self._connections[ready.worker].last_pixels if ready.worker in self._connections else 0.0

    def cancel(self, ready: Ready) -> None:
        if connection := self._connections.get(ready.worker):
            connection.awaited.pop(ready.request, None)

    def _dial(self, ready: Ready) -> sockets.Socket:
        machine.keep_freed_memory()
        made = sockets.dial(self._context, self.address_of(ready), Key(self._pair, ready.key) if ready.key else None)
        self._dialled.add(made)
        self._poller.register(made, zmq.POLLIN)
        return made

    def _disconnect(self, socket: sockets.Socket) -> None:
        """Safe to repeat, since an interrupt can come between any two lines."""
        self._poller.register(socket, 0)
        socket.close()
        self._dialled.discard(socket)

    def arrivals(self) -> Iterator[tuple[int, Pieces | None]]:
        """Yields each answered request's number with its bytes, or with None if the worker no longer had them."""
        readable = dict(self._poller.poll(0)) if self._connections else {}
        for worker, connection in list(self._connections.items()):
            with contextlib.suppress(zmq.Again):
                while connection.socket in readable:
                    if answer := self._receive(connection):
                        yield answer
            if not connection.awaited:
                self._busy.pop(worker, None)

    def _receive(self, connection: _Connection) -> tuple[int, Pieces | None] | None:
        header = None
        with contextlib.suppress(wire.Malformed):
            header = wire.decode(connection.socket.recv(zmq.DONTWAIT))
        connection.heard = time.monotonic()
        awaited = connection.awaited.get(header.request) if isinstance(header, Pixels) else None
        frames = []
        while connection.socket.get(zmq.RCVMORE):
            frames.append(connection.socket.recv(copy=False))
        if header is None or awaited is None:
            return None
        size = batch_layout.extent(awaited.ready.arrays)
        if frames and header.start == awaited.pixels.size:
            connection.last_pixels = connection.heard
            awaited.pixels.add(frames[0].buffer)
        if frames and awaited.pixels.size < size:
            return None
        del connection.awaited[header.request]
        return header.request, awaited.pixels if awaited.pixels.size == size else None

    def late(self) -> list[LateFetch]:
        now, late = time.monotonic(), []
        for worker, connection in self._busy.items():
            if connection.awaited and (waited := now - next(iter(connection.awaited.values())).asked) > _LATE_SECONDS:
                late.append(LateFetch(worker, waited, now - connection.heard))
        return late

    def retry_silent_workers(self) -> None:
        """Reconnects to silent workers and fetches again, since a broken connection loses answers without a sign. The
        link may only be slow, so the timeout doubles each time.
        """
        for connection in self._busy.values():
            if (
                connection.awaited
                and time.monotonic() - max(connection.heard, connection.dialled) > connection.retry_after
            ):
                readies = [each.ready for each in connection.awaited.values()]
                self._disconnect(connection.socket)
                connection.socket, connection.dialled, connection.retry_after = (
                    self._dial(readies[0]),
                    time.monotonic(),
                    2 * connection.retry_after,
                )
                for ready in readies:
                    sockets.send(connection.socket, Fetch(ready.request, ready.slot))

    def forget(self, worker: str | None = None) -> None:
        """Drops the mappings and the connection of one worker, or of all. A held batch keeps its own mapping alive."""
        for name in [worker] if worker else {*self._mappings, *self._connections}:
            self._mappings.pop(name, None)
            self._busy.pop(name, None)
            if connection := self._connections.pop(name, None):
                self._disconnect(connection.socket)
        if not worker:
            for socket in list(self._dialled):
                self._disconnect(socket)
