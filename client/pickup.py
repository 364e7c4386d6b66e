"""Getting an announced batch's pixels from its worker: by mapping its slot, or else as frames."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import zmq
from numpy.typing import NDArray

from feedline.core import addresses, shm, sockets, wire
from feedline.core.messages import Fetch, Pixels, Ready


class Pickup:
    def __init__(self, context: sockets.Context, poller: zmq.Poller, loader_address: str) -> None:
        self._context, self._poller, self._loader_address = context, poller, loader_address
        self._mappings: dict[str, dict[str, shm.Mapping]] = {}
        """By worker and slot. They are kept, since mapping a slot anew costs more than filling it."""
        self._sockets: dict[str, sockets.Socket] = {}
        self.obstacle = ""
        """Why shared memory last could not be used."""

    def mapping(self, ready: Ready) -> shm.Mapping | None:
        kept = self._mappings.setdefault(ready.worker, {})
        for closed in kept.keys() - ready.slots:
            del kept[closed]
        if ready.slot not in kept:
            if ready.fd is None:
                self.obstacle = "the worker could not get any"
                return None
            try:
                kept[ready.slot] = shm.attach(ready.pid, ready.fd, ready.slot)
            except OSError as error:
                self.obstacle = f"the worker's memory cannot be opened: {error}"
                return None
        return kept[ready.slot]

    def fetch(self, ready: Ready) -> None:
        if ready.worker not in self._sockets:
            address = addresses.reachable(ready.address, self._loader_address)
            self._sockets[ready.worker] = sockets.dial(self._context, address)
            self._poller.register(self._sockets[ready.worker], zmq.POLLIN)
        sockets.send(self._sockets[ready.worker], Fetch(ready.request, ready.slot))

    def arrivals(self, size_of: Callable[[int], int]) -> Iterator[tuple[int, NDArray[np.uint8] | None]]:
        """Each answered request with its bytes, or None if the worker no longer had them."""
        for source in list(self._sockets.values()):
            with contextlib.suppress(zmq.Again):
                while True:
                    if answer := _receive(source, size_of):
                        yield answer

    def forget(self, worker: str | None = None) -> None:
        """Lets go of one worker, or all. A batch that the trainer holds keeps its own mapping alive."""
        for name in [worker] if worker else {*self._mappings, *self._sockets}:
            self._mappings.pop(name, None)
            if source := self._sockets.pop(name, None):
                self._poller.unregister(source)
                source.close()


def _receive(source: sockets.Socket, size_of: Callable[[int], int]) -> tuple[int, NDArray[np.uint8] | None] | None:
    header = None
    with contextlib.suppress(wire.Malformed):
        header = wire.decode(source.recv(zmq.DONTWAIT))
    request = header.request if isinstance(header, Pixels) else None
    # Our own buffer, since received frames are neither aligned nor contiguous.
    pixels, filled = np.empty(0 if request is None else size_of(request), np.uint8), 0
    while source.get(zmq.RCVMORE):
        if filled < len(pixels):
            filled += source.recv_into(pixels.data[filled:])
        else:
            filled += len(source.recv(copy=False))
    return None if request is None else (request, pixels if 0 < filled == len(pixels) else None)
