"""How the daemons of one job's ranks on one host come to hold the same segment.

The first to need a segment listens on an abstract Unix socket that is named after the job and the segment. It gives
each later one the memfds and the listening socket itself, and from then on any of them answers. So no rank has to
outlive the others, and both the name and the memory vanish with the last, however it ends.
"""

import contextlib
import hashlib
import os
import select
import socket
import struct
import threading
import time

from feedline.worker.cache.memory import MOST_STRIPES, SegmentMemory
from feedline.worker.sizing import DistributedJob

_SECONDS_TO_JOIN = 3.0
_CREDENTIALS = struct.Struct("iII")


class Membership:
    """Answers newcomers in a thread, since two supervisors may be asking each other for two segments."""

    def __init__(self, listener: socket.socket, fds: list[int]) -> None:
        self.joined = time.monotonic_ns()
        self._listener, self._fds = listener, fds
        listener.setblocking(False)
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._answer, name="cache-sharing", daemon=True)
        self._thread.start()

    def _answer(self) -> None:
        poller = select.poll()
        for fd in (self._listener.fileno(), self._stopped):
            poller.register(fd, select.POLLIN)
        while self._stopped not in dict(poller.poll()):
            try:
                with self._listener.accept()[0] as newcomer:
                    if _is_own_user(newcomer):
                        socket.send_fds(newcomer, [b"%d" % len(self._fds)], [*self._fds, self._listener.fileno()])
            except OSError:  # Usually another member has been quicker.
                time.sleep(0.01)

    def end(self) -> None:
        os.close(self._stop)
        self._thread.join()
        os.close(self._stopped)
        self._listener.close()


def joined(job: DistributedJob, key: str, new: SegmentMemory) -> tuple[SegmentMemory, Membership | None]:
    """Returns the job's segment, and closes `new` unless it has become that. If nobody answers, `new` is not shared."""
    name = "\0feedline-cache-" + hashlib.sha256(ascii((os.getuid(), job.name, key)).encode()).hexdigest()
    deadline = time.monotonic() + _SECONDS_TO_JOIN
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError):
            return new, Membership(_listening(name), new.fds)
        try:
            *fds, listener = _received(name, left)
        except ConnectionError:  # The first has yet to listen, or the last has just gone.
            time.sleep(0.01)
        except OSError:
            break
        else:
            new.close()
            return SegmentMemory(fds, job.rank), Membership(socket.socket(fileno=listener), fds)
    return new, None


def _listening(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(name)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def _received(name: str, seconds: float) -> list[int]:
    with socket.socket(socket.AF_UNIX) as member:
        member.settimeout(seconds)
        member.connect(name)
        if not _is_own_user(member):
            raise PermissionError
        count, fds, _, _ = socket.recv_fds(member, 16, MOST_STRIPES + 3)
    if count and len(fds) == int(count) + 1:
        return fds
    for fd in fds:  # Linux drops the descriptors that exceed this process's limit.
        os.close(fd)
    raise OSError if count else ConnectionResetError


def _is_own_user(peer: socket.socket) -> bool:
    _, uid, _ = _CREDENTIALS.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return bool(uid == os.geteuid())
