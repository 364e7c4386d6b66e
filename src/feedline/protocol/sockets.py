"""ZeroMQ sockets, set up so that they never linger, never block, and never replace another's socket file."""

import contextlib
import errno
import fcntl
import glob
import os
import socket
import stat
import time
from collections.abc import Callable, Iterator

import zmq

from feedline.core.errors import ServiceError
from feedline.protocol import addresses, wire
from feedline.protocol.keys import Key, Pair

Context = zmq.Context[zmq.Socket[bytes]]
Socket = zmq.Socket[bytes]
_QUEUED_FOR_A_PEER = 8192
_DEAD_SECONDS = 10
ZAP_DOMAIN = "feedline"
# pyzmq's own wrappers and enums take longer than the calls that they wrap.
_send: Callable[..., object] = zmq.backend.Socket.send
_NOW, _MORE_NOW = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


def dealer(context: Context, address: str, key: Key | None = None) -> Socket:
    """Returns an unconnected DEALER. Credit bounds its queues, so it has no high-water mark to drop or block at."""
    made = context.socket(zmq.DEALER)
    made.linger, made.sndhwm, made.rcvhwm, made.reconnect_ivl = 0, 0, 0, 20
    _set_up_tcp(made, address)
    if key:
        made.curve_publickey, made.curve_secretkey, made.curve_serverkey = map(str.encode, key.as_list())
    return made


def dial(context: Context, address: str, key: Key | None = None, immediate: bool = False) -> Socket:
    """With `immediate`, sending fails while no peer is connected, so a restarted peer gets no stale messages."""
    made = dealer(context, address, key)
    made.immediate = immediate
    made.connect(address)
    return made


def dial_again(end: Socket, address: str) -> None:
    """Reconnects, because ZeroMQ never retries once a handshake has been refused."""
    with contextlib.suppress(zmq.ZMQError):
        end.disconnect(address)
    end.connect(address)


def _set_up_tcp(end: Socket, address: str) -> None:
    """Enables keepalives. A host that loses power or its link closes nothing, and the kernel waits 15 minutes."""
    if address.startswith("tcp://"):
        end.ipv6 = addresses.is_ipv6(address)
        end.tcp_keepalive, end.tcp_keepalive_idle, end.tcp_keepalive_intvl = 1, _DEAD_SECONDS, _DEAD_SECONDS // 2
        end.connect_timeout, end.reconnect_ivl_max = 2500, 250
        if not addresses.is_local(address):  # This timeout would also disconnect a suspended process.
            end.tcp_maxrt = 1000 * _DEAD_SECONDS


def send(end: Socket, message: object) -> bool:
    """Sends without blocking, and returns whether the message was queued."""
    try:
        _send(end, wire.encode(message), _NOW)
    except zmq.Again:
        return False
    return True


def send_to(router: Socket, peer: bytes, data: bytes | zmq.Frame) -> bool:
    """Sends without blocking. Returns False if the peer is gone or its queue is full."""
    try:
        _send(router, peer, _MORE_NOW)
        _send(router, data, _NOW)
    except zmq.ZMQError:
        return False
    return True


def arrivals(source: Socket, most: int = 256) -> Iterator[bytes]:
    """Yields a DEALER's queued messages, but at most `most`, so that a flood cannot starve other work."""
    for _ in range(most):
        try:
            yield source.recv(_NOW)
        except zmq.Again:
            return


def requests(router: Socket, with_keys: bool, most: int = 256) -> Iterator[tuple[bytes, str, bytes]]:
    """Yields a ROUTER's queued messages as (peer, public key or "", data). A multipart message gives empty data."""
    for _ in range(most):
        try:
            peer = router.recv(_NOW)
        except zmq.Again:
            return
        frame, key = router.recv(_NOW, False), ""
        data = b"" if frame.more else frame.bytes
        if with_keys:
            with contextlib.suppress(zmq.ZMQError):
                key = str(frame.get("User-Id"))
        while frame.more:
            frame = router.recv(_NOW, False)
        yield peer, "" if key == "anonymous" else key, data


def router(context: Context) -> Socket:
    """Returns a ROUTER on which sending to a peer that is gone, or whose queue is full, fails."""
    made = context.socket(zmq.ROUTER)
    made.linger, made.router_mandatory, made.backlog = 0, True, 1024
    made.maxmsgsize, made.sndhwm, made.rcvhwm = wire.MAX_REQUEST_BYTES, _QUEUED_FOR_A_PEER, 64
    return made


@contextlib.contextmanager
def listening(end: Socket, address: str, pair: Pair | None = None, flag: str = "--bind") -> Iterator[str]:
    """Binds a ROUTER and yields the bound address. Each of several addresses keeps the options it was bound with.

    With `pair`, peers are admitted only within `handshake.admitting`.
    """
    _set_up_tcp(end, address)
    if pair:
        end.curve_secretkey, end.zap_domain, end.zap_enforce_domain = pair.secret.encode(), ZAP_DOMAIN.encode(), True
    if pair or end.mechanism == zmq.CURVE:
        end.curve_server = pair is not None
    with contextlib.ExitStack() as cleanup:
        try:
            end.use_fd = -1
            if path := addresses.socket_file(address):
                # ZeroMQ's own bind would delete whatever is at the path, so we pass it a listening socket.
                end.use_fd = _listen_at(path)
                cleanup.callback(_remove_if_same, path, os.stat(path).st_ino)
            elif address.startswith("ipc://@"):
                end.set(zmq.IPC_FILTER_UID, os.geteuid())  # An abstract socket has no file mode to guard it.
            end.bind(address)
        except (OSError, zmq.ZMQError) as error:
            if error.errno == errno.EADDRINUSE:
                raise ServiceError(
                    f'{address} is already in use. If by a Feedline daemon, "feedline status {address}" shows it. '
                    f"Stop that, or choose another address with {flag}."
                ) from None
            cause = os.strerror(error.errno or 0)
            raise ServiceError(f"Cannot listen at {address}: {cause}. Choose another with {flag}.") from None
        yield end.get_string(zmq.LAST_ENDPOINT) if address.startswith("tcp://") else address


def remove_if_stale(path: str) -> None:
    """Removes the path only if it is a socket file that nobody listens at."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)


def _listen_at(path: str) -> int:
    with _locked(os.path.dirname(path)), socket.socket(socket.AF_UNIX) as listener:
        if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise ServiceError(f"{path} exists and is not a socket. Choose another path with --bind.")
        for leftover in (path, *glob.glob(glob.escape(path) + ".w-*")):
            remove_if_stale(leftover)
        listener.bind(path)
        listener.listen(1024)
        listener.setblocking(False)
        return listener.detach()


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Locks the folder, so that two daemons that start at once do not remove each other's socket as stale."""
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):  # Some folders cannot be read or locked, and binding is still worth a try.
            fd = os.open(folder, os.O_RDONLY)
            cleanup.callback(os.close, fd)
            for _ in range(200):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        yield


def _remove_if_same(path: str, inode: int) -> None:
    with contextlib.suppress(OSError):
        if os.lstat(path).st_ino == inode:
            os.unlink(path)
