"""Getting an announced batch's pixels from its worker: by mapping its slot, or else as frames."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

import zmq

from feedline.client.pieces import Pieces
from feedline.protocol import addresses, batch_layout, sockets, wire
from feedline.protocol.keys import Key, Pair
from feedline.protocol.messages import Behind, Fetch, Pixels, Ready
from feedline.system import machine, shm

_BEHIND_SECONDS = 0.1
_FIRST_PATIENCE = 3.0


@dataclasses.dataclass
class _Awaited:
    ready: Ready
    asked: float
    pixels: Pieces = dataclasses.field(default_factory=Pieces)


@dataclasses.dataclass
class _Line:
    """The connection to one worker."""

    socket: sockets.Socket
    awaited: dict[int, _Awaited] = dataclasses.field(default_factory=dict)
    """By request, the oldest first."""
    heard: float = 0.0
    """When it last answered, or else when the wait began."""
    came: float = 0.0
    dialled: float = 0.0
    patience: float = _FIRST_PATIENCE


class Transport:
    def __init__(self, context: sockets.Context, poller: zmq.Poller, loader_address: str, pair: Pair) -> None:
        self._context, self._poller, self._loader_address, self._pair = context, poller, loader_address, pair
        self._mappings: dict[str, dict[str, shm.Mapping]] = {}
        """By worker and slot. They are kept, since mapping a slot anew costs more than filling it."""
        self._lines: dict[str, _Line] = {}
        self._busy: dict[str, _Line] = {}
        self._dialled: set[sockets.Socket] = set()
        self.obstacle = ""
        """Why a worker's shared memory last could not be mapped, and what to do about it."""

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
        return bool(self._lines)

    def address_of(self, ready: Ready) -> str:
        return addresses.reachable(ready.address, self._loader_address)

    def is_local(self, ready: Ready) -> bool:
        return addresses.is_local(self.address_of(ready))

    def fetch(self, ready: Ready) -> None:
        if ready.worker not in self._lines:
            self._lines[ready.worker] = _Line(self._dial(ready))
        line = self._busy[ready.worker] = self._lines[ready.worker]
        if not line.awaited:
            line.heard = time.monotonic()
        line.awaited[ready.request] = _Awaited(ready, time.monotonic())
        sockets.send(line.socket, Fetch(ready.request, ready.slot))

    def heard_from(self, ready: Ready) -> float:
        """When pixels last came from its worker."""
        return self._lines[ready.worker].came if ready.worker in self._lines else 0.0

    def cancel(self, ready: Ready) -> None:
        if line := self._lines.get(ready.worker):
            line.awaited.pop(ready.request, None)

    def _dial(self, ready: Ready) -> sockets.Socket:
        machine.keep_freed_memory()
        made = sockets.dial(self._context, self.address_of(ready), Key(self._pair, ready.key) if ready.key else None)
        self._dialled.add(made)
        self._poller.register(made, zmq.POLLIN)
        return made

    def _hang_up(self, socket: sockets.Socket) -> None:
        """Safe to repeat, since an interrupt can come between any two lines."""
        self._poller.register(socket, 0)
        socket.close()
        self._dialled.discard(socket)

    def arrivals(self) -> Iterator[tuple[int, Pieces | None]]:
        """Each answered request with its bytes, or None if the worker no longer had them."""
        readable = dict(self._poller.poll(0)) if self._lines else {}
        for worker, line in list(self._lines.items()):
            with contextlib.suppress(zmq.Again):
                while line.socket in readable:
                    if answer := self._receive(line):
                        yield answer
            if not line.awaited:
                self._busy.pop(worker, None)

    def _receive(self, line: _Line) -> tuple[int, Pieces | None] | None:
        header = None
        with contextlib.suppress(wire.Malformed):
            header = wire.decode(line.socket.recv(zmq.DONTWAIT))
        line.heard = time.monotonic()
        awaited = line.awaited.get(header.request) if isinstance(header, Pixels) else None
        frames = []
        while line.socket.get(zmq.RCVMORE):
            frames.append(line.socket.recv(copy=False))
        if header is None or awaited is None:
            return None
        size = batch_layout.extent(awaited.ready.fields)
        if frames and header.start == awaited.pixels.size:
            line.came = line.heard
            awaited.pixels.add(frames[0].buffer)
        if frames and awaited.pixels.size < size:
            return None
        del line.awaited[header.request]
        return header.request, awaited.pixels if awaited.pixels.size == size else None

    def behind(self) -> Behind:
        now, behind = time.monotonic(), []
        for worker, line in self._busy.items():
            if line.awaited and (waited := now - next(iter(line.awaited.values())).asked) > _BEHIND_SECONDS:
                behind.append((worker, waited, now - line.heard))
        return behind

    def ask_the_silent_again(self) -> None:
        """An answer is lost with its connection, and nothing shows that. The link may only be slow, so each try
        gets longer.
        """
        for line in self._busy.values():
            if line.awaited and time.monotonic() - max(line.heard, line.dialled) > line.patience:
                readies = [each.ready for each in line.awaited.values()]
                self._hang_up(line.socket)
                line.socket, line.dialled, line.patience = self._dial(readies[0]), time.monotonic(), 2 * line.patience
                for ready in readies:
                    sockets.send(line.socket, Fetch(ready.request, ready.slot))

    def forget(self, worker: str | None = None) -> None:
        """Lets go of one worker, or all. A batch that the trainer holds keeps its own mapping alive."""
        for name in [worker] if worker else {*self._mappings, *self._lines}:
            self._mappings.pop(name, None)
            self._busy.pop(name, None)
            if line := self._lines.pop(name, None):
                self._hang_up(line.socket)
        if not worker:
            for socket in list(self._dialled):
                self._hang_up(socket)
