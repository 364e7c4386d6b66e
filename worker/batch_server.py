"""The socket on which a worker serves pixels to clients that cannot map its shared memory."""

import contextlib
from collections.abc import Collection, Iterator

import zmq

from feedline.protocol import addresses, batch_layout, handshake, sockets, wire
from feedline.protocol.keys import Pair
from feedline.protocol.messages import FRAME_BYTES, Fetch, Pixels
from feedline.worker.stream_state import AnyJob

_MOST_FETCHES = 8
"""The limit on fetches of one batch, so that a client's credit bounds the replies that it can have queued."""


class BatchServer:
    def __init__(self, socket: sockets.Socket, address: str, key: str, clients: dict[int, str]) -> None:
        self.socket, self.address, self.key = socket, address, key
        self.clients = clients
        """Each session's public key, as the loader has sent it. No other key is admitted."""

    def answer_fetches(self, jobs: Collection[AnyJob]) -> None:
        """Answers pending fetches. A client must know the slot's secret name and, with keys, hold the stream's key."""
        for peer, key, data in sockets.requests(self.socket, with_keys=bool(self.key)):
            with contextlib.suppress(wire.Malformed, zmq.ZMQError):
                if isinstance(fetch := wire.decode(data), Fetch):
                    self._answer(peer, fetch, next((job for job in jobs if self._may_have(key, fetch, job)), None))

    def _answer(self, peer: bytes, fetch: Fetch, job: AnyJob | None) -> None:
        if job is None or job.collator.buffer is None:
            sockets.send_to(self.socket, peer, wire.encode(Pixels(fetch.request, 0)))
            return
        job.fetches += 1
        pixels = job.collator.buffer.bytes[: batch_layout.extent(job.collator.layout())].data
        for at in range(0, len(pixels), FRAME_BYTES):
            frames: list[bytes | memoryview] = [
                peer,
                wire.encode(Pixels(fetch.request, at)),
                pixels[at : at + FRAME_BYTES],
            ]
            self.socket.send_multipart(frames, zmq.DONTWAIT, copy=False)

    def _may_have(self, key: str, fetch: Fetch, job: AnyJob) -> bool:
        is_it = job.collator.buffer is not None and job.collator.buffer.name == fetch.slot
        return is_it and job.fetches < _MOST_FETCHES and (not self.key or key == job.assign.key)


@contextlib.contextmanager
def serving(context: sockets.Context, address: str, advertised: str | None, encrypts: bool) -> Iterator[BatchServer]:
    """Binds the server's socket. Port 0 in `advertised` means the port that is bound."""
    pair, clients = Pair.new() if encrypts else None, dict[int, str]()
    with (
        handshake.admitting(context, lambda key: key in list(clients.values())) if pair else contextlib.nullcontext(),
        sockets.router(context) as router,
        sockets.listening(router, address, pair) as bound,
    ):
        if advertised:
            host, port = addresses.host_and_port(advertised)
            bound = addresses.tcp_address(host, port or addresses.host_and_port(bound)[1])
        yield BatchServer(router, bound, pair.public if pair else "", clients)
