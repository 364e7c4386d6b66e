"""ZeroMQ sockets, set up so that they never linger, block, or take over what is not theirs."""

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

from feedline.core import addresses, wire
from feedline.core.errors import ServiceError

Context = zmq.Context[zmq.Socket[bytes]]
Socket = zmq.Socket[bytes]
_QUEUED_FOR_A_PEER = 8192
# pyzmq's own wrappers and enums take longer than the calls that they wrap.
_send: Callable[[Socket, bytes, int], object] = zmq.backend.Socket.send
_NOW, _MORE_NOW = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


def dial(context: Context, address: str, immediate: bool = False) -> Socket:
    """A DEALER. Credit bounds its queues, so they have no high-water mark that could drop or block.

    With `immediate` it takes messages only while a peer is there, so none is kept for a restarted one.
    """
    dealer = context.socket(zmq.DEALER)
    dealer.linger, dealer.sndhwm, dealer.rcvhwm = 0, 0, 0
    dealer.immediate, dealer.ipv6, dealer.reconnect_ivl = immediate, "[" in address, 20
    dealer.connect(address)
    return dealer


def send(dealer: Socket, message: object) -> bool:
    """Whether the message could be queued."""
    try:
        _send(dealer, wire.encode(message), _NOW)
    except zmq.Again:
        return False
    return True


def send_to(router: Socket, peer: bytes, message: object) -> bool:
    """False if the peer is gone, or so far behind that its queue is full."""
    data = wire.encode(message)
    try:
        _send(router, peer, _MORE_NOW)
        _send(router, data, _NOW)
    except zmq.ZMQError:
        return False
    return True


def arrivals(source: Socket, most: int = 256) -> Iterator[list[bytes]]:
    """The frames of each message that is already here, up to a count so that a flood starves nothing else."""
    for _ in range(most):
        try:
            frame = source.recv(_NOW, False)
        except zmq.Again:
            return
        frames = [frame.bytes]
        while frame.more:
            frame = source.recv(_NOW, False)
            frames.append(frame.bytes)
        yield frames


@contextlib.contextmanager
def listening(context: Context, address: str) -> Iterator[tuple[Socket, str]]:
    """A ROUTER and the address that it got. Sending to a peer that is gone or full raises."""
    with context.socket(zmq.ROUTER) as router, contextlib.ExitStack() as cleanup:
        router.linger, router.router_mandatory, router.ipv6 = 0, True, "[" in address
        router.maxmsgsize, router.sndhwm, router.rcvhwm = wire.MAX_REQUEST_BYTES, _QUEUED_FOR_A_PEER, 64
        router.backlog = 1024
        try:
            if path := addresses.socket_file(address):
                # ZeroMQ's own bind would delete whatever is at the path, so it gets a finished socket.
                router.use_fd = _listen_at(path)
                cleanup.callback(_remove_if_same, path, os.stat(path).st_ino)
            elif address.startswith("ipc://@"):
                router.set(zmq.IPC_FILTER_UID, os.geteuid())  # An abstract socket has no file mode to guard it.
            router.bind(address)
        except (OSError, zmq.ZMQError) as error:
            if error.errno == errno.EADDRINUSE:
                raise ServiceError(
                    f'{address} is already in use. If by a Feedline daemon, "feedline status {address}" shows it. '
                    "Stop that, or choose another address with --bind."
                ) from None
            cause = os.strerror(error.errno or 0)
            raise ServiceError(f"Cannot listen at {address}: {cause}. Choose another with --bind.") from None
        yield router, router.get_string(zmq.LAST_ENDPOINT) if address.startswith("tcp://") else address


def remove_if_stale(path: str) -> None:
    """Removes a socket file that nobody listens at, and nothing else."""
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
    """Keeps two daemons that start at once from each taking the other's socket for a stale one."""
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
