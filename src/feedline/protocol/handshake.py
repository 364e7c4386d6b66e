"""Both ends of a CURVE handshake: admitting keys, and finding out why one was not admitted."""

import contextlib
import logging
import socket
import time
from collections.abc import Callable, Iterator

import zmq

from feedline.core.errors import ServiceError, shown
from feedline.protocol import addresses, keys, sockets

_SECONDS = 1.0
_GREETING = b"\xff" + bytes(8) + b"\x7f\x03"
"""The start of a ZMTP 3 greeting. The peer answers with its whole greeting, which names its security mechanism."""
_MECHANISM = slice(12, 32)
_ENDINGS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


@contextlib.contextmanager
def admitting(context: sockets.Context, is_listed: Callable[[str], bool]) -> Iterator[None]:
    """Runs a thread that authenticates the peers of this context's sockets by passing their keys to `is_listed`."""
    from zmq.auth.thread import ThreadAuthenticator  # It imports asyncio, which most processes never need.

    class List:
        def callback(self, _domain: str, key: bytes) -> bool:
            return is_listed(key.decode())

    authenticator = ThreadAuthenticator(context, log=logging.getLogger("zmq.auth"))
    authenticator.configure_curve_callback(sockets.ZAP_DOMAIN, List())
    authenticator.start()
    try:
        yield
    finally:
        authenticator.stop()


def check(address: str, key: keys.Key | None) -> None:
    """Call when connecting does not succeed. Raises if the keys are the cause, which ZeroMQ never reports."""
    mechanism = _mechanism(address)
    daemon, option = f"The daemon at {address}", f"key=, --key or {keys.VARIABLE}"
    if key is None:
        if mechanism == b"CURVE":
            raise ServiceError(f'{daemon} needs a key. Give one from its "feedline keys" folder with {option}.')
    elif mechanism == b"NULL":
        raise ServiceError(
            f"{daemon} has no keys, so it cannot prove who it is. Start it with --key, or drop {option}."
        )
    elif mechanism == b"CURVE":
        ending, path = _handshake(address, key), shown(key.path) or "this key"
        if ending == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise ServiceError(f"{daemon} does not admit the key {path}. {keys.HOW_TO_BE_ADMITTED}")
        # A daemon that stops in mid-handshake gives the same event, but not twice.
        if ending not in (None, zmq.EVENT_HANDSHAKE_SUCCEEDED) and _handshake(address, key) == ending:
            raise ServiceError(
                f'{daemon} is not the one that the key {path} was made for. Use a key from its "feedline keys" folder, '
                "or correct the address."
            )


def _mechanism(address: str) -> bytes:
    """Returns the peer's security mechanism, or nothing if no ZeroMQ socket answers."""
    with contextlib.suppress(OSError, UnicodeError):
        if address.startswith("tcp://"):
            connection = socket.create_connection(addresses.host_and_port(address), _SECONDS)
        else:
            connection = socket.socket(socket.AF_UNIX)
        with connection:
            if address.startswith("ipc://"):
                connection.settimeout(_SECONDS)
                connection.connect(addresses.socket_file(address) or "\0" + address.removeprefix("ipc://@"))
            connection.sendall(_GREETING)
            greeting, deadline = b"", time.monotonic() + _SECONDS
            while len(greeting) < _MECHANISM.stop and time.monotonic() < deadline and (more := connection.recv(64)):
                greeting += more
            return greeting[_MECHANISM].rstrip(b"\0")
    return b""


def _handshake(address: str, key: keys.Key) -> int | None:
    from zmq.utils.monitor import recv_monitor_message  # This imports asyncio too.

    with (
        sockets.Context() as context,
        sockets.dealer(context, address, key) as dealer,
        dealer.get_monitor_socket(_ENDINGS) as monitor,
    ):
        dealer.connect(address)
        ending = int(recv_monitor_message(monitor)["event"]) if monitor.poll(int(_SECONDS * 1000)) else None
        dealer.disable_monitor()
        return ending
